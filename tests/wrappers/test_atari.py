import unittest

import dm_env
import gymnasium
import numpy as np
import pytest
import tree
from dm_env import test_utils
from gymnasium import spaces

from berus import UsageError
from berus.wrappers import AtariWrapper, GymAtariAdapter, GymWrapper


class Console(gymnasium.Env):
    """Frame n pays n. It is 10 n bright in red, on the left if n is odd and else on the right."""

    observation_space = spaces.Box(0, 255, (2, 2, 3), np.uint8)
    action_space = spaces.Discrete(3)

    def __init__(self, deaths=(6, 18)):
        self.deaths = deaths

    def reset(self, *, seed=None, options=None):
        self.frame, self.actions = 0, []
        return np.full((2, 2, 3), 100, np.uint8), {"lives": len(self.deaths)}

    def step(self, action):
        self.frame += 1
        self.actions.append(action)
        screen = np.zeros((2, 2, 3), np.uint8)
        screen[:, 1 - self.frame % 2, 0] = 10 * self.frame
        lives = sum(death > self.frame for death in self.deaths)
        return screen, self.frame, lives == 0, False, {"lives": lives}


def episode(console=None, **options):
    environment = AtariWrapper(console or Console(), **{"scale_dims": None, **options})
    timesteps = [environment.reset()]
    while not timesteps[-1].last():
        timesteps.append(environment.step(2))
    for timestep in timesteps:
        tree.map_structure(
            lambda spec, leaf: spec.validate(leaf), environment.observation_spec(), timestep[3]
        )
    return timesteps


def test_actions_repeat_and_rewards_add_up_until_the_game_ends():
    console = Console()
    assert [t.reward for t in episode(console)] == [None, 10, 26, 42, 58, 35]
    assert console.actions == [2] * 18
    assert [t.reward for t in episode(max_abs_reward=30)] == [None, 10, 26, 30, 30, 30]


def test_screens_are_pooled_greyed_and_stacked_oldest_first():
    stack = episode()[2].observation
    assert stack.shape == (2, 2, 4)
    assert stack[0, :, 0].tolist() == [0, 0]
    assert stack[0, 0, 1] in (99, 100)
    # 0.299 of frames 3 and 4, and of frames 7 and 8, rounded down.
    assert stack[0, :, 2:].T.tolist() == [[8, 11], [20, 23]]
    assert episode(pooled_frames=1)[1].observation[0, :, -1].tolist() == [0, 11]


@pytest.mark.parametrize(
    ("options", "discounts"),
    [
        ({}, [1, 1, 1, 1, 0]),
        ({"zero_discount_on_life_loss": True}, [1, 0, 1, 1, 0]),
        ({"max_episode_len": 10}, [1, 1, 1]),
        ({"max_episode_len": 18}, [1, 1, 1, 1, 0]),
        ({"max_episode_len": 6, "zero_discount_on_life_loss": True}, [1, 0]),
        ({"max_episode_len": 5, "zero_discount_on_life_loss": True}, [1, 1]),
    ],
)
def test_discounts(options, discounts):
    assert [timestep.discount for timestep in episode(**options)[1:]] == discounts


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"scale_dims": (6, 8)}, (6, 8, 4)),
        ({"grayscaling": False}, (2, 2, 3, 4)),
        ({"grayscaling": False, "flatten_frame_stack": True}, (2, 2, 12)),
        ({"num_stacked_frames": 1}, (2, 2, 1)),
    ],
)
def test_shapes(options, shape):
    assert episode(**options)[-1].observation.shape == shape


def test_floats_and_lives():
    timesteps = episode(to_float=True, expose_lives_observation=True)
    assert [timestep.observation[1] for timestep in timesteps] == [2, 2, 1, 1, 1, 0]
    assert timesteps[1].observation[0][0, 1, -1] == 11 / 255


def test_a_new_episode_starts_with_an_empty_stack():
    environment = AtariWrapper(GymWrapper(Console(deaths=(3,))))
    first = environment.reset()
    assert environment.step(0).step_type == dm_env.StepType.LAST
    np.testing.assert_equal(environment.step(0), first)


def test_mistakes():
    with pytest.raises(UsageError, match="at most action_repeats"):
        AtariWrapper(Console(), action_repeats=1)
    with pytest.raises(UsageError, match="RGB screen"):
        AtariWrapper(gymnasium.make("CartPole-v1"))


def test_a_real_game_that_skips_frames_is_refused():
    pytest.importorskip("ale_py")
    with pytest.raises(UsageError, match="frameskip=1"):
        AtariWrapper(gymnasium.make("ALE/Pong-v5"))
    pong = AtariWrapper(GymAtariAdapter(gymnasium.make("ALE/Pong-v5", frameskip=1)))
    pong.reset()
    assert pong.step(0).observation.shape == (84, 84, 4)
    assert pong.get_info()["episode_frame_number"] == 4


class TestContract(test_utils.EnvironmentTestMixin, unittest.TestCase):
    def make_object_under_test(self):
        return AtariWrapper(Console(), zero_discount_on_life_loss=True)


class TestAdapterContract(test_utils.EnvironmentTestMixin, unittest.TestCase):
    def make_object_under_test(self):
        return GymAtariAdapter(Console())
