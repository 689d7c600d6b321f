"""Policies that wrap traced networks in Python logic, written with public names only."""

import importlib
import shutil
from pathlib import Path

import dm_env
import numpy as np
import pytest
import tensorflow as tf

import berus
from berus.agents import AgentDefinition, Decision, PolicyContext, load_policy, make_agent
from berus.agents.traced_policy import InferencePolicy, Trace, TracedPolicy, batched

SCALAR = berus.specs.Array((), np.float32)
SPEC = berus.specs.EnvironmentSpec(
    berus.specs.Array([2], np.float32), berus.specs.DiscreteArray(2), SCALAR, SCALAR
)
OBSERVATION = np.float32([1, 2])


class Weighted(AgentDefinition):
    """Greedy in its weights times the observation, plus a bonus in its state."""

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.weights = tf.Variable([1.0, 1.0])

    def initial_state(self, noise):
        return {"bonus": tf.zeros([1, 2]), "time": tf.constant([0])}

    def act(self, observation, situation):
        state = situation.state
        action = tf.argmax(self.weights * observation + state["bonus"], axis=1)
        return Decision(action, state | {"time": state["time"] + 1})


class RepeatPenalty(TracedPolicy):
    def observe(self, index, action, next_timestep):
        super().observe(index, action, next_timestep)
        self.set_state(index, "bonus", -5 * np.eye(2)[action])


class Alternating(Weighted):
    def make_policy(self, context):
        return RepeatPenalty.of(self, context)


class Argmin(InferencePolicy):
    def __init__(self, q, rng):
        super().__init__(q.input_spec, rng)
        self.q = self.bind(q)

    def act(self, observations, steps):
        [q] = self.q(self.stack(observations))
        return list(q.argmin(axis=1))

    def export(self):
        return {"q": self.q.trace.export()}

    @classmethod
    def load(cls, saved, rng):
        return cls(Trace.load(saved["q"]), rng)


class Pessimist(Weighted):
    def make_policy(self, context):
        spec = batched(self.spec.observations, context.num_environments)
        return Argmin(Trace.of(lambda x, noise: self.weights * x, spec), context.rng)


def test_the_state_of_one_environment_can_be_read_and_changed():
    policy = Weighted(SPEC, None).make_policy(PolicyContext(np.random.default_rng(0), 2))
    policy.reset(0)
    policy.reset(1)
    policy.set_state(1, "bonus", [5, 0])
    policy.get_state(0)["bonus"][0] = 9  # It is a copy.
    assert policy.act([OBSERVATION] * 2, 0) == [1, 0]
    np.testing.assert_equal(policy.get_state(1), {"bonus": [5, 0], "time": 1})
    policy.reset(1)
    np.testing.assert_equal(policy.get_state(1), {"bonus": [0, 0], "time": 0})
    with pytest.raises(ValueError, match=r"no array 'arm' .* only \['bonus', 'time'\]"):
        policy.set_state(0, "arm", 1)


def test_a_subclass_keeps_its_logic_in_evaluation_and_in_a_file(tmp_path):
    agent = make_agent(Alternating, SPEC)
    agent.save_policy(tmp_path / "policy.npz")
    for actor in agent.evaluation_actor(), load_policy(tmp_path / "policy.npz"):
        actions = []
        for _ in range(4):
            actions.append(actor.select_action(OBSERVATION))
            actor.observe(actions[-1], dm_env.transition(0.0, None))
        assert actions == [1, 0, 1, 0]


def test_a_policy_in_python_follows_the_weights_and_is_saved_with_them(tmp_path):
    agent = make_agent(Pessimist, SPEC)
    policy = agent.definition.make_policy(PolicyContext(np.random.default_rng(0)))
    assert policy.on_numpy
    assert policy.act([OBSERVATION], 0) == [0]
    agent.definition.weights.assign([3.0, 1.0])
    policy.refresh()
    assert policy.act([OBSERVATION], 0) == [1]
    agent.save_policy(tmp_path / "policy.npz")
    assert load_policy(tmp_path / "policy.npz")(OBSERVATION) == 1
    with pytest.raises(ValueError, match=r"observation has shape \(3,\); expected \(2,\)"):
        policy.act([np.zeros(3, np.float32)], 0)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "kind"),
    [("mcts", "MCTS"), ("bsuite_specialist", "BsuiteSpecialist"), ("agent57", "Agent57")],
)
def test_a_copy_of_a_package_saves_and_loads_its_own_policy(
    name, kind, tmp_path, monkeypatch, play, corridor
):
    shutil.copytree(Path(berus.agents.__file__).parent / name, tmp_path / f"my_{name}")
    monkeypatch.syspath_prepend(tmp_path)
    definition = getattr(importlib.import_module(f"my_{name}"), kind)
    agent = make_agent(definition, berus.make_environment_spec(corridor()))
    agent.save_policy(tmp_path / "policy.npz")
    loaded = load_policy(tmp_path / "policy.npz")
    assert type(loaded._policy).__module__ == f"my_{name}.policy"
    assert play(loaded, corridor(), 10) == play(agent.evaluation_actor(), corridor(), 10)
