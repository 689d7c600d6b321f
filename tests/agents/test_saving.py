import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import berus
from berus import files, state_files
from berus.agents import DQN, Decision, load_policy, make_agent
from berus.replay.embedded.replay import EmbeddedReplay

CONFIG = {"min_replay_size": 20, "fused_updates": 7, "n_step": 2, "replay_capacity": 50}


def everything(agent, folder):
    """The whole state, as the bytes of its arrays and its JSON."""
    agent.save_checkpoint(folder)
    state = berus.agents.runtime.checkpoint.Checkpoint.read(folder).state
    state_files.write_state(folder / "copy", files.Format("copy", 1), state)
    return (folder / "copy").read_bytes()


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


def test_a_failed_restore_closes_the_replay(corridor, tmp_path):
    spec = berus.make_environment_spec(corridor())
    make_agent("dqn", spec).save_checkpoint(tmp_path)
    with mock.patch.object(EmbeddedReplay, "close") as close, pytest.raises(berus.UsageError):
        make_agent("dqn", spec, {"hidden_sizes": [8]}, restore=tmp_path)
    close.assert_called_once()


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
