import unittest

import dm_env
import numpy as np
import pytest
import tree
from dm_env import test_utils

import berus
from berus import specs, testing
from berus.adders import EpisodeAdder, ItemList

F32 = specs.Array((), np.float32)
ODD = specs.EnvironmentSpec(
    observations={
        "pixels": specs.Array((2,), np.uint8),
        "flag": specs.Array((), bool),
        "half": specs.Array((), np.float16),
        "count": specs.Array((), np.uint64),
        "below": specs.BoundedArray((), np.float32, -np.inf, -2.5),
    },
    actions=(specs.DiscreteArray(3), specs.BoundedArray((2,), np.float32, [-1, 0.1], [1, 0.1])),
    rewards={"a": specs.BoundedArray((), np.int8, -128, 127), "b": F32},
    discounts={"a": specs.BoundedArray((2,), float, 0, 1)},
)


@pytest.mark.parametrize("truncated", [False, True])
def test_values_show_their_position(truncated):
    first, steps = testing.make_episode(2, None, {"x": F32}, start=4, truncated=truncated)
    assert first == dm_env.restart(4)
    assert steps == [
        (104, dm_env.transition(40, 5), {"x": 1004}),
        (105, dm_env.truncation(50, 6, discount=truncated), {"x": 1005}),
    ]


@pytest.mark.parametrize("start", [0, 250, 100_000])
def test_values_fit_any_spec(start):
    for action, timestep, _ in testing.make_episode(9, ODD, start=start).steps:
        values = specs.EnvironmentSpec(timestep.observation, action, *timestep[1:3])
        tree.map_structure(lambda spec, value: spec.validate(value), ODD, values)


def test_bounded_values_still_differ_from_step_to_step():
    actions = [step.action for step in testing.make_episode(4, ODD).steps]
    assert [discrete for discrete, _ in actions] == [2, 0, 1, 2]
    assert len({continuous[0] for _, continuous in actions}) == 4


def test_acmes_builders():
    first, steps = testing.make_trajectory("abc")
    assert first == dm_env.restart("a")
    assert steps == [(0, dm_env.transition(0.0, "b")), (0, dm_env.termination(0.0, "c"))]
    assert testing.make_sequence("abc") == [
        ("a", 0, 0.0, 1.0, True, ()),
        ("b", 0, 0.0, 0.0, False, ()),
        ("c", 0, 0.0, 0.0, False, ()),
    ]
    spec, extras = testing.get_specs(
        (1, dm_env.transition(np.float32(0), [np.ones(2)]), {"x": True})
    )
    assert spec == ([specs.Array((2,), float)], specs.Array((), int), F32, specs.Array((), float))
    assert extras == {"x": specs.Array((), bool)}
    with pytest.raises(berus.UsageError, match="at least 2 observations"):
        testing.make_trajectory([1])


class FakeEnvironmentTest(test_utils.EnvironmentTestMixin, unittest.TestCase):
    def make_object_under_test(self):
        return testing.FakeEnvironment(ODD, episode_length=3)


class DiscreteEnvironmentTest(test_utils.EnvironmentTestMixin, unittest.TestCase):
    def make_object_under_test(self):
        return testing.DiscreteEnvironment(num_actions=3, obs_shape=(2,), episode_length=3)


class ContinuousEnvironmentTest(test_utils.EnvironmentTestMixin, unittest.TestCase):
    def make_object_under_test(self):
        return testing.ContinuousEnvironment(action_dim=0, bounded=True, episode_length=1)


def test_the_specs_of_acmes_environments():
    discrete = testing.DiscreteEnvironment(
        num_actions=4, num_observations=7, obs_dtype=np.float32, obs_shape=(2,), reward_spec=[F32]
    )
    unit = specs.BoundedArray((), np.float32, 0, 1)
    assert berus.make_environment_spec(discrete) == (
        specs.BoundedArray((2,), np.float32, 0, 6),
        specs.DiscreteArray(4),
        [F32],
        unit,
    )
    continuous = testing.ContinuousEnvironment(action_dim=2, observation_dim=0, bounded=True)
    bounded = specs.BoundedArray((2,), np.float32, -1, 1)
    assert berus.make_environment_spec(continuous) == (F32, bounded, F32, unit)
    discrete.reset()
    with pytest.raises(ValueError, match="dtype"):
        discrete.step(np.int64(1))


def test_the_fake_actor_and_environment_play_the_numbered_episodes():
    items = ItemList()
    actor = testing.FakeActor(ODD, EpisodeAdder(items, 4), extras_spec=F32)
    environment = testing.FakeEnvironment(ODD, episode_length=3)
    berus.EnvironmentLoop(environment, actor, logger=berus.loggers.NoOpLogger()).run(num_episodes=2)
    episodes = [testing.make_episode(3, ODD, F32, start=start) for start in (1, 5)]
    testing.assert_adder_writes(lambda client: EpisodeAdder(client, 4), episodes, items)
    assert actor.num_updates == 6


def test_the_fakes_name_what_does_not_fit():
    environment = testing.FakeEnvironment(ODD, episode_length=None)
    first = environment.reset()
    with pytest.raises(ValueError, match=r"action\[0\] is 3; expected values from 0 to 2"):
        environment.step((3, [0, 0.1]))
    assert not any(environment.step((2, [0, 0.1])).last() for _ in range(30))
    with pytest.raises(ValueError, match=r"observation\['pixels'\] has shape \(\)"):
        testing.FakeActor(ODD).select_action({**first.observation, "pixels": 0})
