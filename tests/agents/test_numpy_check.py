"""The check of the NumPy graph, on whole agents."""

import contextlib
import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import berus
from berus import specs
from berus.agents import AgentDefinition, Decision, load_policy, make_agent
from berus.agents.runtime import numpy_ops
from berus.agents.runtime.registry import BUILT_IN, load_definition
from berus.agents.runtime.saved_policy import actor_from

pytestmark = pytest.mark.filterwarnings("ignore:A policy runs in TensorFlow")

SCALAR = specs.Array((), np.float32)
OBSERVATIONS = {
    "bytes": specs.Array([3], np.uint8),
    "cell": specs.DiscreteArray(5),
    "place": specs.BoundedArray([2], np.float32, [-1, 2], [1, np.finfo(np.float32).max]),
}
WITHOUT_GRAPHS = {"random", "sarsa_lambda", "ucb"}


def spec_for(name):
    discrete = "discrete" in load_definition(name).action_kinds
    actions = specs.DiscreteArray(3) if discrete else specs.BoundedArray([2], np.float32, -1, 1)
    return specs.EnvironmentSpec(OBSERVATIONS, actions, SCALAR, SCALAR)


def reasons(policy):
    return [i.trace.translation for i in policy._inferences if not i.on_numpy]


@pytest.mark.long
@pytest.mark.parametrize("name", sorted(set(BUILT_IN) - WITHOUT_GRAPHS))
def test_every_built_in_agent_acts_on_numpy(name, tmp_path):
    spec, config = spec_for(name), {"model": "learned"} if name == "mcts" else {}
    if name.startswith("pwil"):
        config["demonstrations"] = str(tmp_path / "episodes.npz")
        with contextlib.closing(berus.adders.EpisodeRecorder(config["demonstrations"])) as recorder:
            actor = berus.testing.FakeActor(spec, adder=recorder)
            berus.EnvironmentLoop(berus.testing.FakeEnvironment(spec), actor).run(num_episodes=2)
    with make_agent(name, spec, config) as agent:
        agent.save_policy(tmp_path / "policy.npz")
        for actor in agent, agent.evaluation_actor(), load_policy(tmp_path / "policy.npz"):
            assert actor._policy._inferences
            assert reasons(actor._policy) == []


@pytest.mark.parametrize("name", ["sac", "a2c", "generalist"])
def test_exploration_does_not_hide_a_wrong_relu(name, monkeypatch):
    monkeypatch.setitem(numpy_ops._PLAIN, "Relu", np.minimum)
    with make_agent(name, spec_for(name)) as agent:
        assert not agent._policy.on_numpy


def test_an_agent_can_assert_what_zeros_do_not_satisfy():
    class Asserting(AgentDefinition):
        def act(self, observation, situation):
            tf.debugging.assert_near(tf.reduce_sum(observation), 1.0, message="not a distribution")
            return Decision(tf.argmax(observation + 0.1 * situation.noise.uniform([1, 2]), 1))

    shares = specs.BoundedArray([2], np.float32, 0, 1)
    spec = specs.EnvironmentSpec(shares, specs.DiscreteArray(2), SCALAR, SCALAR)
    agent = make_agent(Asserting, spec)
    assert agent._policy.on_numpy
    assert agent.select_action(np.float32([0.25, 0.75])) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="not a distribution"):
        agent.select_action(np.float32([0.5, 0.75]))


class Squares(AgentDefinition):
    def act(self, observation, situation):
        seen = {"observation": observation, "steps": situation.steps[None]}
        extras = {name: tf.square(tf.cast(x, tf.float64)) for name, x in seen.items()}
        return Decision(tf.zeros([1]), extras=extras)


def squares(observations):
    return make_agent(
        Squares, specs.EnvironmentSpec(observations, specs.DiscreteArray(2), SCALAR, SCALAR)
    )


@pytest.fixture
def squared(monkeypatch):
    """The inputs that NumPy's Square is given in the check, by their number of axes."""
    seen = {1: [], 2: []}

    def square(x):
        if x.flags.writeable:  # The others stand in for values during translation.
            seen[x.ndim].append(x)
        return np.square(x)

    monkeypatch.setitem(numpy_ops._PLAIN, "Square", square)
    return seen


@pytest.mark.parametrize(
    ("spec", "least", "most"),
    [
        (specs.Array([2], np.uint8), 0, 255),
        (specs.Array([2], np.int32), -(2**31), 2**31 - 1),
        (specs.Array([2], bool), 0, 1),
        (specs.Array([2], np.float32), -1000, 1000),
        (specs.BoundedArray([2], np.float32, 5000, 7000), 5000, 7000),
        (specs.BoundedArray([2], np.float32, 0, np.inf), 0, 1000),
        (specs.BoundedArray([2], np.int64, -4, 9), -4, 9),
    ],
)
def test_inputs_span_their_range_in_a_saved_policy_too(spec, least, most, squared, tmp_path):
    squares(spec).save_policy(tmp_path / "policy.npz")
    for make in lambda: squares(spec), lambda: load_policy(tmp_path / "policy.npz"):
        for arrays in squared.values():
            arrays.clear()
        assert make()._policy.on_numpy
        assert (np.min(squared[2]), np.max(squared[2])) == (least, most)
        assert (np.min(squared[1]), np.max(squared[1])) == (0, 10_000_000)


def test_a_discrete_observation_takes_its_first_and_last_values(squared):
    squares(specs.DiscreteArray(5))
    assert {x.item() for x in squared[1] if x < 1000} >= {0, 4}


def test_a_policy_file_without_bounds_is_checked_and_acts_the_same(corridor, play, monkeypatch):
    agent = make_agent("a2c", berus.make_environment_spec(corridor()))
    saved = agent.export_policy()
    for trace in "act", "start":
        del saved[trace]["bounds"]
    loaded = actor_from(saved, 3)
    assert loaded._policy.on_numpy
    assert play(loaded, corridor(), 20) == play(agent.evaluation_actor(3), corridor(), 20)
    monkeypatch.setitem(numpy_ops._PLAIN, "Relu", np.minimum)
    assert not actor_from(saved, 3)._policy.on_numpy


def test_an_evaluation_does_not_repeat_the_check(squared):
    agent = squares(specs.Array([2], np.float32))
    agent.evaluation_actor()
    checked = len(squared[2])
    assert agent.evaluation_actor()._policy.on_numpy
    assert len(squared[2]) == checked > 0


def test_the_check_leaves_tensorflows_seed_alone():
    trace = make_agent("a2c", spec_for("a2c"))._policy._act.trace
    tf.random.set_seed(1)
    expected = tf.random.uniform([3])
    tf.random.set_seed(1)
    assert not isinstance(dataclasses.replace(trace).translation, str)
    np.testing.assert_array_equal(tf.random.uniform([3]), expected)


@pytest.mark.parametrize("name", ["dqn", "generalist", "ppo", "r2d2", "sac"])
def test_a_small_policy_runs_as_machine_code(name):
    spec = spec_for(name)._replace(observations=specs.Array([4], np.float32))
    with make_agent(name, spec) as agent:
        assert all(inference.trace.native for inference in agent._policy._inferences)
