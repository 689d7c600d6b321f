import collections

import dm_env
import gymnasium
import numpy as np
import pytest
from dm_env import specs
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from berus import UsageError, environments
from berus.environments.conformance import sample, value_problems

pytestmark = pytest.mark.filterwarnings("ignore:.*(Box|render_fps)")

Pair = collections.namedtuple("Pair", "left right")


class Echo(dm_env.Environment):
    """Draws observations from a spec without a seed, and checks its actions against another."""

    def __init__(self, observations, actions, last_discount=0.0):
        self.observations, self.actions, self.last_discount = observations, actions, last_discount

    def observation_spec(self):
        return self.observations

    def action_spec(self):
        return self.actions

    def reset(self):
        self.steps = 0
        return dm_env.restart(sample(self.observations, np.random.default_rng()))

    def step(self, action):
        assert list(value_problems(self.actions, action, "action")) == []
        self.action, self.steps = action, self.steps + 1
        observation = sample(self.observations, np.random.default_rng())
        if self.steps < 3:
            return dm_env.transition(1.0, observation, discount=0.0)
        return dm_env.truncation(2.0, observation, self.last_discount)


@pytest.mark.parametrize(
    "name",
    ["bsuite:catch/0", "probe:continuous", "probe:pixels", "probe:maze", "gym:Blackjack-v1"],
)
def test_gymnasiums_checker_passes(name):
    check_env(environments.to_gymnasium(name))


def test_nested_specs_of_every_kind():
    observations = {
        "free": specs.Array((2,), np.float64),
        "pair": Pair(specs.DiscreteArray(3), [specs.Array((), np.int16), specs.Array((2,), bool)]),
    }
    actions = Pair(
        {
            "gear": specs.BoundedArray((), np.int8, -1, 4),
            "keys": specs.BoundedArray((2,), np.int32, 1, [2, 5]),
        },
        specs.BoundedArray((), np.float32, -1, 1),
    )
    inner = Echo(observations, actions)
    environment = environments.to_gymnasium(inner)
    assert environment.observation_space == spaces.Dict(
        free=spaces.Box(-np.inf, np.inf, (2,), np.float64),
        pair=spaces.Tuple(
            [
                spaces.Discrete(3),
                spaces.Tuple(
                    [spaces.Box(-32768, 32767, (), np.int16), spaces.Box(0, 1, (2,), bool)]
                ),
            ]
        ),
    )
    assert environment.action_space[0] == spaces.Dict(
        gear=spaces.Discrete(6, start=-1), keys=spaces.MultiDiscrete([2, 5], start=[1, 1])
    )
    check_env(environment)
    environment.reset()
    environment.step(({"gear": -1, "keys": [2, 5]}, 0.5))
    assert (inner.action.left["gear"], inner.action.right) == (-1, 0.5)


@pytest.mark.parametrize(
    ("discount", "flags"),
    [(0.0, (True, False)), (1.0, (False, True)), (0.5, (False, True))],
)
def test_only_the_last_discount_tells_terminated_from_truncated(discount, flags):
    spec = specs.DiscreteArray(2)
    environment = environments.to_gymnasium(Echo(spec, spec, discount))
    environment.reset()
    assert [environment.step(0)[1:] for _ in range(3)] == [
        (1.0, False, False, {"discount": 0.0}),
        (1.0, False, False, {"discount": 0.0}),
        (2.0, *flags, {"discount": discount}),
    ]
    with pytest.raises(gymnasium.error.ResetNeeded):
        environment.step(0)


def test_a_seed_reaches_the_environment_and_no_seed_is_random():
    first, second = (environments.to_gymnasium("probe:pixels") for _ in range(2))
    assert (first.reset()[0] != second.reset()[0]).any()
    expected = environments.load("probe:pixels", 5).reset().observation
    assert (first.reset(seed=5)[0] == expected).all()
    assert (first.reset()[0] != expected).any()


def test_rendering():
    check_env(environments.to_gymnasium("probe:maze", render_mode="rgb_array"))
    with pytest.raises(UsageError, match="has no render"):
        environments.to_gymnasium("probe:value", render_mode="rgb_array")


def test_what_gymnasium_cannot_hold_is_refused():
    spec = specs.DiscreteArray(2)
    with pytest.raises(UsageError, match=r"spec of observation\['note'\]"):
        environments.to_gymnasium(Echo({"note": specs.StringArray(())}, spec))
    several = Echo(spec, spec)
    several.reward_spec = lambda: {"food": specs.Array((), float)}
    with pytest.raises(UsageError, match="Gymnasium takes one number"):
        environments.to_gymnasium(several)
