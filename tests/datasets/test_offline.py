"""Learning from a dataset alone, and from demonstrations."""

import dataclasses
import json
import re
from pathlib import Path

import dm_env
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf
import tree
from dm_env import specs

import berus
from berus import datasets, losses
from berus.agents import (
    AgentDefinition,
    Decision,
    Loss,
    Objective,
    ReplayConfig,
    Replayed,
    load_policy,
    make_agent,
)
from berus.agents.runtime.checkpoint import Checkpoint
from berus.agents.runtime.saved_policy import read_policy
from berus.cli import main
from berus.datasets import Dataset
from berus.replay import Table
from berus.wrappers import NormalizeObservationWrapper

DISCRETE, CONTINUOUS = specs.DiscreteArray(2), specs.BoundedArray((), np.float32, 0, 1)
QUIET = {"progress": False, "final_episodes": 0}


class Gate(dm_env.Environment):
    """Two steps, in odd units. The second pays for how near the first action was to a cue."""

    def __init__(self, seed, actions=DISCRETE):
        self._rng, self._actions = np.random.default_rng(seed), actions

    def reset(self):
        self._cue, self._miss = self._rng.integers(2), None
        return dm_env.restart(self._observation())

    def step(self, action):
        if self._miss is None:
            self._miss = abs(float(action) - self._cue)
            return dm_env.transition(0.0, self._observation())
        return dm_env.termination(1e-3 * (1 - self._miss), self._observation())

    def _observation(self):
        return 5e3 + 1e3 * np.float32([self._cue, -1 if self._miss is None else self._miss])

    def observation_spec(self):
        return specs.Array([2], np.float32)

    def action_spec(self):
        return self._actions


def lessons(actions=DISCRETE, right=1.0, count=300):
    """Its teacher follows the cue with that probability, and otherwise does the opposite."""
    environment, rng, episodes = Gate(0, actions), np.random.default_rng(0), []
    for _ in range(count):
        first = environment.reset()
        action = int(environment._cue == (rng.random() < right))
        steps = [environment.step(action), environment.step(0)]
        episodes.append(
            {
                "observations": [x.observation for x in (first, *steps)],
                "actions": [action, 0],
                "rewards": [x.reward for x in steps],
                "terminations": [False, True],
            }
        )
    return Dataset.from_arrays(episodes)


def score(actor, environment):
    log = berus.loggers.InMemoryLogger()
    berus.EnvironmentLoop(environment, actor, logger=log).run(20)
    return 1e3 * np.mean([row["episode_return"] for row in log.data])


@pytest.fixture
def file(tmp_path):
    datasets.save(lessons(), tmp_path / "lessons.npz")
    return tmp_path / "lessons.npz"


@pytest.mark.parametrize("actions", [DISCRETE, pytest.param(CONTINUOUS, marks=pytest.mark.long)])
def test_bc_copies_a_poor_teacher_and_iql_does_better(actions):
    spec, scores = berus.make_environment_spec(Gate(0, actions)), {}
    for name in "bc", "iql":
        with make_agent(name, spec, dataset=lessons(actions, right=0.2)) as agent:
            agent.learn(600)
            scores[name] = score(agent.evaluation_actor(), Gate(1, actions))
    assert scores["bc"] == pytest.approx(0.2 * (actions is CONTINUOUS), abs=0.1)
    assert scores["iql"] > 0.9


def test_the_expectile_loss():
    np.testing.assert_allclose(losses.expectile(tf.constant([2.0, -3.0]), 0.8), [3.2, 1.8])


def test_the_loss_of_iql_on_literal_values():
    spec = berus.make_environment_spec(Gate(0))
    iql = berus.agents.IQL(spec, berus.agents.IQLConfig(discount=0.5, inverse_temperature=1))
    iql.standardizer, iql.value = (lambda x: x), lambda x: x[:, :1]
    iql.target_critic = lambda *_: tf.constant([[3.0, 9.0], [7.0, 0.0]])
    iql.critic = lambda *_: tf.constant([[1.0, 0.0], [2.0, 0.0]])
    iql.policy_loss = lambda *_: Loss(tf.constant([1.0, 2.0]))
    iql.rewards.update(tf.constant([0.1, -0.1]))
    rows = [[1, 0], [2, 0]], [0, 1], [1, 2], [1, 0], [[4, 0], [6, 0]]
    loss = iql.loss(berus.types.Transition(*(tf.constant(x, tf.float32) for x in rows)), None)
    # The advantages are 2 and -2, and the critics' targets 3 and 2.
    np.testing.assert_allclose(loss.metrics["value"], [0.8 * 4, 0.2 * 4], rtol=1e-6)
    np.testing.assert_allclose(loss.metrics["critic"], [(4 + 1) / 2, 4], rtol=1e-6)
    np.testing.assert_allclose(loss.metrics["policy"], [np.e, 2 / np.e], rtol=1e-6)


class Spy(AgentDefinition):
    """It always chooses 0, and stores the action before. Its metrics describe its batches."""

    Config = ReplayConfig

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.weight = tf.Variable(0.0)

    def initial_state(self, noise):
        return tf.constant([-1.0])

    def act(self, observation, situation):
        action = tf.zeros(observation.shape[0], tf.int32)
        extras = {"before": situation.state, "weight": self.weight + 0 * situation.state}
        return Decision(action, tf.cast(situation.taken(action), tf.float32), extras)

    def experience(self):
        extras = dict.fromkeys(["before", "weight"], specs.Array((), np.float32))
        return Replayed.transitions(self.spec, self.config, extras)

    def objectives(self):
        def loss(batch, seed):
            is_shown = tf.cast(batch.observation[:, 0] < 0, tf.float32)
            metrics = {"shown": is_shown, "weight": batch.extras["weight"]}
            return Loss(0 * is_shown - self.weight, 1 + 2 * is_shown, metrics)

        return [Objective("loss", loss, [self.weight], snt.optimizers.SGD(1.0))]


def test_extras_follow_the_recorded_actions_and_are_renewed():
    spec, config = berus.make_environment_spec(Gate(0)), {"replay_capacity": 100}
    with make_agent(Spy, spec, config, dataset=lessons()) as agent:
        stored = [agent.learn(updates)["weight"] for updates in (100, 1, 899, 1)]
        assert stored == [0, 100, 100, 1000]
        assert agent._replay.size() == 600
        items = agent._replay.sample(200).data
    cue, miss = (items.observation.T - 5e3) / 1e3
    np.testing.assert_array_equal(items.extras["before"], np.where(miss < 0, -1, cue))
    assert set(items.extras["before"]) == {-1, 0, 1}


@pytest.mark.parametrize("exponent", [0, 1])
def test_demonstrations_take_their_share_of_each_batch(exponent):
    shown = lessons(count=3)
    shown.rows.observation[:, 0] = -1
    config = {"batch_size": 8, "min_replay_size": 4, "fused_updates": 2}
    options = {"demonstrations": shown, "demonstration_share": 0.375}
    spec, config["priority_exponent"] = berus.make_environment_spec(Gate(0)), exponent
    with make_agent(Spy, spec, config, **options) as agent:
        for _ in range(2):
            score(agent, Gate(1))
            assert agent.metrics["shown"] == 0.375
            agent.restore(agent.save())
        score(agent, Gate(1))
        assert (agent._replay.size(), agent._buffer.shown.replay.size()) == (120, 6)
        assert agent.metrics["weight"] > 0
        if exponent:
            for _ in range(3):  # Each demonstration must be drawn again after their renewal.
                score(agent, Gate(1))
            assert set(agent._replay.sample(50).info.priority) == {1}
            assert set(agent._buffer.shown.replay.sample(50).info.priority) == {3}


def networks_of(run):
    return tree.flatten(Checkpoint.read(run / "checkpoint").agent["networks"])


@pytest.mark.long
def test_a_run_counts_updates_resumes_exactly_and_is_reported(file, tmp_path, capsys):
    words = ["train", "bc", f"{__file__}:Gate", "--quiet", "--out"]
    assert main([*words, str(tmp_path / "whole"), "--steps=200", f"--dataset={file}"]) == 0
    assert capsys.readouterr().out.startswith("200 updates\nlatest policy on held_out: 0.001 ")
    assert main([*words, str(tmp_path / "halves"), "--steps=100", f"--dataset={file}"]) == 0
    assert main([*words, str(tmp_path / "halves"), "--steps=200"]) == 0
    for whole, halves in zip(
        *(networks_of(tmp_path / x) for x in ("whole", "halves")), strict=True
    ):
        np.testing.assert_array_equal(whole, halves)
    assert main(["report", str(tmp_path / "whole")]) == 0

    file.unlink()
    datasets.save(lessons(count=5), file)
    assert main([*words, str(tmp_path / "halves"), "--steps=300"]) == 2
    assert f"the episodes in {file} have changed" in capsys.readouterr().err


@pytest.mark.long
def test_specs_will_do_for_an_environment_and_the_weights_go_on_online(tmp_path):
    spec = berus.make_environment_spec(Gate(0))
    result = berus.train("iql", spec, dataset=lessons(), steps=300, out=tmp_path / "offline")
    assert (result["steps"], result["evaluation"], result["final"]) == (300, {}, None)
    assert score(load_policy(tmp_path / "offline"), Gate(1)) == pytest.approx(1)
    with pytest.raises(berus.UsageError, match="dataset was a Python object"):
        berus.train("iql", Gate, steps=400, out=tmp_path / "offline")
    options = {"init_from": tmp_path / "offline", "out": tmp_path / "online", **QUIET}
    assert berus.train("iql", Gate, steps=100, **options)["recent_return"] > 0.9e-3
    assert json.loads((tmp_path / "online" / "run.json").read_text())["dataset"] is None


@pytest.mark.long
def test_a_recording_brings_its_normaliser_along(tmp_path):
    def normalized(seed):
        return NormalizeObservationWrapper(Gate(seed))

    berus.train("random", normalized, steps=200, out=tmp_path / "teacher", **QUIET)
    file = tmp_path / "lessons.npz"
    berus.evaluate(tmp_path / "teacher", environment=normalized, episodes=200, record=file)
    result = berus.train("iql", normalized, dataset=file, steps=500, out=tmp_path / "a", **QUIET)
    assert result["evaluation"]["held_out"]["mean_return"] == pytest.approx(1e-3)
    with pytest.raises(berus.UsageError, match=r"passed through 1 normalisers, .* through 0"):
        berus.train(Spy, Gate, dataset=file, steps=1, out=tmp_path / "c")
    with pytest.raises(berus.UsageError, match="Minari has no place for the moments"):
        berus.evaluate(tmp_path / "teacher", environment=normalized, record="minari:tests/a-v0")
    berus.train("iql", normalized, steps=2, out=tmp_path / "brief", **QUIET)
    options = {"dataset": file, "steps": 25, "init_from": tmp_path / "brief", **QUIET}
    berus.train("iql", normalized, out=tmp_path / "b", **options)
    moments = [read_policy(tmp_path / x / "policy.npz")["wrappers"] for x in ("a", "b")]
    tree.map_structure(np.testing.assert_array_equal, *moments)
    with pytest.raises(berus.UsageError, match="A normaliser changes as the run goes on"):
        berus.train(Spy, normalized, demonstrations=lessons(), steps=1, out=tmp_path / "d")


@pytest.mark.long
def test_a_study_runs_offline(file, tmp_path):
    options = {"seeds": [0, 1], "steps": 200, "out": tmp_path / "study", "progress": False}
    berus.train("bc", Gate, dataset=file, **options)
    results = [json.loads(x.read_text()) for x in tmp_path.glob("study/**/berus-result.json")]
    assert [x["final"]["mean_return"] for x in results] == pytest.approx([1e-3] * 2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bc", "bc learns only from recorded episodes"),
        ("dqn --dataset FILE --demonstrations FILE", "cannot be combined with --demonstrations"),
        ("dqn --demonstration-share 0.5", "needs --demonstrations"),
        ("dqn --demonstrations FILE --demonstration-share 0.001", "is 0 of the 32 items"),
        ("dqn --dataset FILE --actors 2", "cannot be combined with --actors"),
        ("dqn --dataset absent.npz", "Cannot read absent.npz"),
        ("random --dataset FILE", "does not learn from replay"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(words, message, file, tmp_path, capsys):
    agent, *flags = (str(file) if x == "FILE" else x for x in words.split())
    out = tmp_path / "run"
    assert main(["train", agent, f"{__file__}:Gate", "--steps=9", f"--out={out}", *flags]) == 2
    assert message in capsys.readouterr().err
    assert not (out / "run.json").exists()


def test_an_offline_agent_refuses_a_loop_and_an_online_one_refuses_learn():
    spec = berus.make_environment_spec(Gate(0))
    with pytest.raises(berus.UsageError, match="does not learn in a loop"):
        score(make_agent(Spy, spec, dataset=lessons(count=1)), Gate(0))
    with pytest.raises(berus.UsageError, match="made with a dataset"):
        make_agent(Spy, spec).learn(1)


@pytest.mark.long
def test_the_code_in_the_docs_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "offline.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert (names["tables"].size(), names["action"]) == (3, 1)


class QueueSpy(Spy):
    def experience(self):
        plan = super().experience()
        return dataclasses.replace(
            plan, tables=[Table.queue(max_size=99, signature=plan.signature)]
        )


def test_a_queue_is_sampled_at_random_and_a_state_does_not_bring_its_data_along():
    spec, other = berus.make_environment_spec(Gate(0)), lessons(count=3)
    other.rows.observation[:, 0] = -1
    with make_agent(QueueSpy, spec, dataset=lessons(count=3)) as agent:
        assert agent.learn(1)["shown"] == 0
        assert len(set(agent._replay.sample(100).info.key)) == 6
        state = agent.save()
    with make_agent(QueueSpy, spec, dataset=other) as agent:
        agent.restore(state)
        assert (agent.learn(1)["shown"], agent.steps) == (1, 2)


@pytest.mark.long
def test_bsuite_refuses_an_agent_that_needs_a_dataset(tmp_path):
    with pytest.raises(berus.UsageError, match="bc learns only from recorded episodes"):
        berus.bsuite("bc", "bandit/0", out=tmp_path, progress=False)


class RecentSpy(Spy):
    def experience(self):
        return dataclasses.replace(super().experience(), recent=True)


def test_recent_items_are_favoured_online_and_not_offline():
    spec, config = berus.make_environment_spec(Gate(0)), {"min_replay_size": 1, "fused_updates": 2}
    with make_agent(RecentSpy, spec, config) as agent:
        score(agent, Gate(0))
        info, items = agent._replay.sample(500)
        assert agent._buffer.sample().weights is None
    # The stored weight counts the updates before the item was made.
    np.testing.assert_array_equal(info.priority, 1 + items.extras["weight"])
    np.testing.assert_allclose(info.probability, info.priority / 800)
    with make_agent(RecentSpy, spec, config, dataset=lessons(count=2)) as agent:
        agent.learn(2)
        assert set(agent._replay.sample(50).info.probability) == {0.25}
