import dataclasses
import enum
import os
import pickle
import subprocess
import sys
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import berus
from berus import files, state_files
from berus.agents import DQN, Decision, VariableClient, load_policy, make_agent
from berus.agents.runtime.checkpoint import Checkpoint
from berus.replay.embedded.replay import EmbeddedReplay

CONFIG = {"min_replay_size": 20, "fused_updates": 7, "n_step": 2, "replay_capacity": 50}


def everything(agent, folder):
    """The state but for the table, as the bytes of its arrays and its JSON."""
    agent.save_checkpoint(folder)
    state = Checkpoint.read(folder).agent
    del state["replay"]
    state_files.write_state(folder / "copy", files.Format("copy", 1), state)
    return (folder / "copy").read_bytes()


@pytest.mark.long
@pytest.mark.parametrize("exponent", [0, 0.6])
def test_k_updates_a_restore_and_k_more_equal_2k(play, corridor, tmp_path, exponent):
    spec, config = (
        berus.make_environment_spec(corridor()),
        {**CONFIG, "priority_exponent": exponent},
    )
    whole = make_agent("dqn", spec, config, seed=3)
    play(whole, corridor(), 30)
    whole.save_checkpoint(tmp_path / "half")
    resumed = make_agent("dqn", spec, config, seed=99, restore=tmp_path / "half")
    halfway = everything(resumed, tmp_path / "a")
    assert play(resumed, corridor(), 30) == play(whole, corridor(), 30)
    assert whole._learner.updates_done == 154
    assert everything(resumed, tmp_path / "a") == everything(whole, tmp_path / "b") != halfway


class WithDropout(DQN):
    """The learner counts its stateful random ops, which is part of the state too."""

    def objectives(self):
        [objective] = super().objectives()

        def loss(batch, seed):
            return objective.loss(batch._replace(reward=tf.nn.dropout(batch.reward, 0.2)), seed)

        return [dataclasses.replace(objective, loss=loss)]


@pytest.mark.long
def test_an_agent_goes_back_to_a_saved_state_as_often_as_asked(play, corridor, tmp_path):
    config = {**CONFIG, "priority_exponent": 0.6}
    agent = make_agent(WithDropout, berus.make_environment_spec(corridor()), config)
    assert isinstance(agent, berus.Saveable)
    untrained = agent.save()
    first = play(agent, corridor(), 30), everything(agent, tmp_path)
    halfway = agent.save()
    frozen = pickle.dumps(halfway)
    second = play(agent, corridor(), 30), everything(agent, tmp_path)
    for state, expected in (halfway, second), (untrained, first), (halfway, second):
        environment = corridor()
        agent.observe_first(environment.reset())  # An episode that `restore` abandons.
        agent.observe(0, environment.step(0))
        agent.restore(state)
        assert (play(agent, corridor(), 30), everything(agent, tmp_path)) == expected
    assert pickle.dumps(halfway) == frozen


@pytest.mark.long
def test_a_state_takes_its_table_into_another_agent(play, corridor, tmp_path, backend):
    spec = berus.make_environment_spec(corridor())
    with make_agent("dqn", spec, CONFIG, replay=backend) as agent:
        play(agent, corridor(), 10)
        state = pickle.loads(pickle.dumps(agent.save()))
        expected = play(agent, corridor(), 2), everything(agent, tmp_path)
    with make_agent("dqn", spec, CONFIG, replay=backend, seed=1) as other:
        other.restore(state)
        assert (other.steps, other._replay.size(), other._learner.updates_done) == (30, 30, 7)
        outcome = play(other, corridor(), 2), everything(other, tmp_path)
        assert (other._replay.size(), other._learner.updates_done) == (36, 14)
    assert outcome == expected or backend == "reverb"  # Reverb cannot be seeded.


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (("dqn", {"hidden_sizes": [8]}), "'network' has the shapes"),
        (("dqn", {"replay_capacity": 700}), "differs from the state's replay: max_size was 700"),
        (("random", {}), "do not fit"),
        (None, "not a state that an agent like DQN saved"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(play, corridor, tmp_path, source, message):
    spec = berus.make_environment_spec(corridor())
    state = {"seen": 1} if source is None else make_agent(source[0], spec, source[1], seed=1).save()
    agent = make_agent("dqn", spec)
    play(agent, corridor(), 2)
    before = everything(agent, tmp_path)
    with pytest.raises(berus.UsageError, match=message):
        agent.restore(state)
    assert (everything(agent, tmp_path), agent._replay.size()) == (before, 6)


def test_a_checkpoint_makes_no_copy_of_the_table(tmp_path):
    spec = berus.make_environment_spec(berus.environments.load("bsuite:catch/0"))
    spec = spec._replace(observations=berus.specs.Array([10_000], np.float32))
    agent = make_agent("dqn", spec, {"hidden_sizes": [1], "replay_capacity": 500})
    first, steps = berus.testing.make_trajectory(
        list(np.random.default_rng(0).random((501, 10_000), np.float32))
    )
    agent.observe_first(first)
    for _, timestep in steps:
        agent.observe(0, timestep)

    def peak_bytes(function):
        tracemalloc.start()
        try:
            function()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(lambda: agent.save_checkpoint(tmp_path)) < 5e6
    assert peak_bytes(agent.save) > 20e6
    assert sum(path.stat().st_size for path in tmp_path.glob("replay-*")) > 20e6


@pytest.mark.long
@pytest.mark.parametrize("name", ["network", "policy"])
def test_a_variable_client_follows_a_built_in_agent(play, corridor, name):
    agent = make_agent("dqn", berus.make_environment_spec(corridor()), CONFIG)
    assert isinstance(agent, berus.VariableSource)
    network, observation = berus.networks.clone(agent.definition.network), tf.eye(5)
    client = VariableClient(agent, {name: network.variables})
    play(agent, corridor(), 10)
    learned = agent.definition.network(observation).numpy()
    assert (network(observation).numpy() != learned).any()
    client.update_and_wait()
    np.testing.assert_array_equal(network(observation), learned)


def test_variables_come_in_the_order_of_their_names(corridor):
    agent = make_agent("dqn", berus.make_environment_spec(corridor()))
    agent.definition.target_network.variables[0].assign(np.full(50, 7))
    target, online = agent.get_variables(["target_network", "network"])
    assert (target[0][0], online[0][0]) == (7, 0)
    with pytest.raises(berus.UsageError, match=r"Did you mean 'network'.*policy"):
        agent.get_variables(["netwrok"])


@pytest.mark.long
def test_a_restored_table_is_sampled_at_once(play, corridor, tmp_path, backend):
    spec = berus.make_environment_spec(corridor())
    with make_agent("dqn", spec, CONFIG, replay=backend) as agent:
        play(agent, corridor(), 10)
        agent.save_checkpoint(tmp_path)
    with make_agent("dqn", spec, CONFIG, replay=backend, restore=tmp_path) as agent:
        assert (agent.steps, agent._buffer.replay.size(), agent._learner.updates_done) == (
            30,
            30,
            7,
        )
        play(agent, corridor(), 2)
        assert agent._learner.updates_done == 14


@pytest.mark.long
@pytest.mark.parametrize("fatal_rename", [1, 2])
def test_a_kill_during_a_save_leaves_the_checkpoint_before(tmp_path, fatal_rename):
    program = f"""
import os, pathlib, signal, berus
environment = berus.environments.load("bsuite:catch/0")
agent = berus.agents.make_agent("dqn", berus.make_environment_spec(environment))
loop = berus.EnvironmentLoop(environment, agent, logger=berus.loggers.NoOpLogger())
loop.run(1)
agent.save_checkpoint({str(tmp_path)!r})
loop.run(1)
renames, rename = iter(range(1, 9)), pathlib.Path.replace
pathlib.Path.replace = lambda *paths: (
    os.kill(os.getpid(), signal.SIGKILL) if next(renames) == {fatal_rename} else rename(*paths)
)
agent.save_checkpoint({str(tmp_path)!r})
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == -9
    spec = berus.make_environment_spec(berus.environments.load("bsuite:catch/0"))
    agent = make_agent("dqn", spec, restore=tmp_path)
    assert (agent.steps, agent._buffer.replay.size()) == (9, 9)
    agent.save_checkpoint(tmp_path)
    assert len(os.listdir(tmp_path)) == 2  # What the kill left behind is gone.


def test_weights_of_another_shape_are_refused(corridor, tmp_path):
    spec = berus.make_environment_spec(corridor())
    make_agent("dqn", spec).save_checkpoint(tmp_path)
    with pytest.raises(berus.UsageError, match=r"'network' has the shapes \[\(50,\).*\[\(8,\)"):
        make_agent("dqn", spec, {"hidden_sizes": [8]}, restore=tmp_path)


def test_nan_weights_do_not_replace_a_good_checkpoint(corridor, tmp_path):
    spec = berus.make_environment_spec(corridor())
    agent = make_agent("dqn", spec)
    agent.save_checkpoint(tmp_path)
    agent.definition.network.variables[0].assign(np.full(50, np.nan))
    with pytest.raises(FloatingPointError, match="'network' hold NaN"):
        agent.save_checkpoint(tmp_path)
    restored = make_agent("dqn", spec, restore=tmp_path)
    assert np.isfinite(restored.definition.network.variables[0]).all()


def test_a_variable_that_a_checkpoint_would_miss_is_refused(corridor):
    class Hiding(DQN):
        def make_network(self):
            scale = tf.Variable(1.0, name="scale")
            return snt.Sequential([snt.Linear(2), lambda q: q * scale])

    with pytest.raises(berus.UsageError, match=r"Hiding uses the variable .*scale"):
        make_agent(Hiding, berus.make_environment_spec(corridor()))


def test_a_failed_restore_closes_every_replay_that_it_opened(play, corridor, tmp_path):
    spec = berus.make_environment_spec(corridor())
    agent = make_agent("dqn", spec)
    play(agent, corridor(), 1)
    agent.save_checkpoint(tmp_path)
    with (
        mock.patch.object(EmbeddedReplay, "close", autospec=True) as close,
        pytest.raises(berus.UsageError),
    ):
        make_agent("dqn", spec, {"hidden_sizes": [8]}, restore=tmp_path)
    assert sorted(call.args[0].size() for call in close.call_args_list) == [0, 3]


class Sorted(DQN):
    """NumPy has no translation of this one, and it calls another `tf.function`."""

    def make_network(self):
        self._offset = tf.constant(np.linspace(0, 1, 400, dtype=np.float32))
        layer = snt.Linear(2)
        return snt.Sequential([layer, tf.function(lambda q: q * tf.sort(self._offset)[200])])


class Remembering(DQN):
    def initial_state(self, noise):
        return {"sum": tf.zeros([1, 5])}

    def act(self, observation, situation):
        total = situation.state["sum"] + observation
        return Decision(super().act(total, situation).action, {"sum": total})


@pytest.mark.parametrize("definition", ["dqn", "random", Sorted, Remembering])
def test_a_saved_policy_gives_the_same_actions(corridor, tmp_path, definition):
    agent = make_agent(definition, berus.make_environment_spec(corridor()))
    agent.save_policy(tmp_path / "policy.npz")
    observations = np.random.default_rng(0).normal(size=(20, 5, 5))

    def actions(actor):
        chosen = []
        for episode in observations:
            actor.observe_first(None)
            chosen += map(actor.select_action, episode)
        return chosen

    expected = actions(agent.evaluation_actor(seed=4))
    assert set(expected) == {0, 1}
    assert actions(load_policy(tmp_path / "policy.npz", seed=4)) == expected


def test_evaluation_changes_nothing(play, corridor, tmp_path):
    agent = make_agent("dqn", berus.make_environment_spec(corridor()), CONFIG)
    play(agent, corridor(), 20)
    before = everything(agent, tmp_path)
    play(agent.evaluation_actor(), corridor(), 5)
    assert everything(agent, tmp_path) == before


def test_a_state_comes_back_as_it_was(tmp_path):
    kind = files.Format("test", 1)
    state = {1: (np.float32(2), [None, "a", 2**100, -np.inf]), ("k", 2): np.eye(2), "e": {}}
    state_files.write_state(tmp_path / "s", kind, state)
    assert repr(state_files.read_state(tmp_path / "s", kind)) == repr(state)
    with pytest.raises(ValueError, match=r"Cannot save state\['x'\]\[0\], a object"):
        state_files.write_state(tmp_path / "s", kind, {"x": [object()]})


def test_a_table_of_many_small_arrays_does_not_get_a_member_for_each(tmp_path):
    kind, side = files.Format("test", 1), enum.IntEnum("Side", "LEFT RIGHT")
    rows = {(np.int64(i), side.LEFT): [np.full(i % 3, i), np.array(i / 2)] for i in range(1500)}
    state = {"rows": rows, "large": np.ones(10_000)}
    state_files.write_state(tmp_path / "s", kind, state)
    with np.load(tmp_path / "s") as members:
        assert len(members) < 1010
    read = state_files.read_state(tmp_path / "s", kind)
    np.testing.assert_equal(read, state)
    assert repr(read["rows"][1499, side.LEFT]) == repr(rows[1499, side.LEFT])
