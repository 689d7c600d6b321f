import copy
import pickle
import unittest

import gymnasium
import numpy as np
import pytest
import tree
from dm_env import specs, test_utils
from gymnasium import spaces

from berus import UsageError
from berus.wrappers import GymWrapper

SPACES = [
    spaces.Box(-np.inf, np.inf, (2, 3)),
    spaces.Box(np.array([0, -np.inf]), np.array([np.inf, 3]), dtype=np.float64),
    spaces.Box(-1, 1, ()),
    spaces.Box(0, 255, (2, 2, 3), np.uint8),
    spaces.Box(-np.inf, np.inf, (2,), np.int32),
    spaces.Box(0, 1, (2,), bool),
    spaces.Discrete(3),
    spaces.Discrete(3, start=-5),
    spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, -1], [7, 0]]),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
    spaces.Dict([("z", spaces.Discrete(2, start=1)), ("a", spaces.Box(0, 1, (1,)))]),
    spaces.Tuple([spaces.Dict(deep=spaces.Tuple([spaces.MultiBinary(2)])), spaces.Discrete(4)]),
]


class Mirror(gymnasium.Env):
    """Observes the action that it was given, and ends on the third step."""

    def __init__(self, space, ending=(True, False)):
        self.observation_space = self.action_space = space
        self.ending = ending

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        self.observation_space.seed(0)
        self.first = self.observation_space.sample()
        return self.first, {"seed": seed}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps, self.action = self.steps + 1, action
        return action, 1, *(self.ending if self.steps == 3 else (False, False)), {"n": self.steps}


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_values_fit_their_specs_and_survive_both_ways(space):
    environment = GymWrapper(Mirror(space))
    first = environment.reset().observation
    tree.map_structure(
        lambda spec, leaf: spec.validate(leaf), environment.observation_spec(), first
    )
    np.testing.assert_equal(environment.step(first).observation, first)
    np.testing.assert_equal(environment.action, environment.first)


def test_a_discrete_space_counts_from_zero():
    environment = GymWrapper(Mirror(spaces.Discrete(3, start=-5)))
    assert type(environment.action_spec()) is specs.DiscreteArray
    assert environment.action_spec().num_values == 3
    environment.reset()
    assert (environment.step(np.array(2)).observation, environment.action) == (2, -3)
    with pytest.raises(ValueError, match="action is 3; expected a whole number from 0 to 2"):
        environment.step(3)


def test_bounds_are_kept():
    spec = GymWrapper(Mirror(SPACES[8])).action_spec()
    assert (spec.minimum.tolist(), spec.maximum.tolist()) == ([[0, -1], [7, 0]], [[1, 1], [10, 4]])
    spec = GymWrapper(Mirror(SPACES[1])).action_spec()
    assert (spec.minimum.tolist(), spec.maximum.tolist()) == ([0, -np.inf], [np.inf, 3])


@pytest.mark.parametrize(
    ("ending", "discount"), [((True, False), 0), ((False, True), 1), ((True, True), 0)]
)
def test_terminated_and_truncated(ending, discount):
    environment = GymWrapper(Mirror(spaces.Discrete(2), ending), seed=7)
    assert environment.step(0).first()
    assert environment.get_info() == {"seed": 7}
    timesteps = [environment.step(0) for _ in range(3)]
    assert [(t.last(), t.discount) for t in timesteps] == [(False, 1), (False, 1), (True, discount)]
    assert environment.get_info() == {"n": 3}
    assert environment.step(0).first()
    assert environment.get_info() == {"seed": None}


def test_observations_are_copies():
    environment = GymWrapper(Mirror(SPACES[0]))
    assert not np.shares_memory(environment.reset().observation, environment.first)


def test_it_can_be_copied_and_pickled():
    environment = GymWrapper(gymnasium.make("CartPole-v1"), seed=1)
    environment.reset()
    twins = copy.deepcopy(environment), pickle.loads(pickle.dumps(environment))
    expected = environment.step(1)
    for twin in twins:
        np.testing.assert_equal(twin.step(1), expected)


@pytest.mark.parametrize(
    "space",
    [spaces.Text(5), spaces.Sequence(spaces.Discrete(2)), spaces.OneOf([spaces.Discrete(2)])],
)
def test_other_spaces_are_refused_by_field(space):
    with pytest.raises(
        UsageError, match=rf"observation\['odd'\]\[0\] is a .*{type(space).__name__}"
    ):
        GymWrapper(Mirror(spaces.Dict(odd=spaces.Tuple([space]))))


def test_a_wrong_shape_is_named():
    environment = GymWrapper(Mirror(SPACES[11]))
    environment.reset()
    with pytest.raises(ValueError, match=r"action\['a'\] has shape \(1, 1\); expected \(1,\)"):
        environment.step({"z": 0, "a": np.zeros((1, 1))})


def test_the_old_gym_interface_is_recognised():
    old = Mirror(spaces.Discrete(2))
    old.step = lambda action: (0, 0.0, False, {})
    environment = GymWrapper(old)
    environment.reset()
    with pytest.raises(UsageError, match=r"a sequence of 4.*old gym"):
        environment.step(0)


class TestContract(test_utils.EnvironmentTestMixin, unittest.TestCase):
    def make_object_under_test(self):
        return GymWrapper(Mirror(SPACES[-1]))
