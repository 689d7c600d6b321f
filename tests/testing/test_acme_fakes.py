"""The fakes that have the names of Acme's."""

import concurrent.futures
import threading

import numpy as np
import pytest

import berus
from berus import UsageError, specs, testing
from berus.testing import fakes
from berus.types import Transition

SPEC = specs.EnvironmentSpec(
    {"a": [specs.BoundedArray((2,), np.float32, -np.inf, np.inf)], "b": specs.DiscreteArray(2)},
    {"arm": specs.BoundedArray((), np.int32, 3, 5)},
    specs.Array((), np.float32),
    specs.BoundedArray((), np.float32, 0, 1),
)


def test_a_nested_discrete_environment():
    environment = testing.NestedDiscreteEnvironment(
        num_observations={"a": 2, "b": 5}, num_actions=3, obs_shape=(2,), episode_length=4
    )
    spec = berus.make_environment_spec(environment)
    assert spec.observations["b"] == specs.BoundedArray((2,), np.int32, 0, 4)
    loop = berus.EnvironmentLoop(environment, fakes.Actor(spec))
    assert loop.run_episode()["episode_length"] == 4
    with pytest.raises(UsageError, match="must be a dict"):
        testing.NestedDiscreteEnvironment(num_observations=2)


def test_a_subclass_changes_the_constants_as_in_acme():
    class Paying(fakes.Environment):
        def _generate_fake_reward(self):
            return np.float32(1)

    environment = Paying(SPEC)
    assert environment.reset().observation["a"][0].tolist() == [0, 0]
    assert environment.step({"arm": np.int32(4)}).reward == 1
    with pytest.raises(ValueError, match="dtype"):
        environment.step({"arm": np.int64(4)})


def test_the_fake_atari_game():
    observation = fakes.fake_atari_wrapped(oar_wrapper=True).reset().observation
    assert observation.observation.shape == (84, 84, 4)


def test_a_dataset_of_transitions():
    info, data = next(iter(fakes.transition_dataset(fakes.Environment(SPEC)).batch(2)))
    assert type(data) is Transition
    assert data.next_observation["a"][0].numpy().tolist() == [[0, 0], [0, 0]]
    assert (data.action["arm"].numpy().tolist(), data.reward.dtype) == ([3, 3], "float32")
    assert (info.key.dtype, info.probability.numpy().tolist()) == ("uint64", [1, 1])


def test_an_iterator_of_transitions_gives_new_arrays():
    batches = fakes.transition_iterator(fakes.Environment(SPEC))(3)
    next(batches).action["arm"][:] = 0
    assert next(batches).action["arm"].tolist() == [3, 3, 3]


def test_a_variable_source_waits_at_its_barrier():
    barrier = threading.Barrier(2)
    source = fakes.VariableSource({"critic": [1], "policy": [2]}, barrier, use_default_key=False)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        weights = pool.submit(source.get_variables, ["policy", "critic"])
        assert not weights.done()
        barrier.wait()
    assert weights.result() == [[2], [1]]
    with pytest.raises(UsageError, match="Did you mean 'policy'"):
        source.get_variables(["polic"])


def test_a_learner_counts_and_saves_its_steps():
    learner, resumed = fakes.Learner([7]), testing.FakeLearner()
    learner.run(3)
    resumed.restore(learner.save())
    assert isinstance(learner, berus.Learner)
    assert (resumed.step_counter, learner.get_variables(["policy"])) == (3, [[7]])
