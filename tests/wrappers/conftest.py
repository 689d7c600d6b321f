import dm_env
import numpy as np
import pytest
import tree
from dm_env import specs


def _spec_of(value):
    return tree.map_structure(lambda x: specs.Array(np.shape(x), np.asarray(x).dtype), value)


class Script(dm_env.Environment):
    """Plays the same episode again and again, and keeps the actions that it got."""

    def __init__(self, rewards=(0.0,) * 3, observations=None, discounts=None, **given_specs):
        self._rewards = rewards
        self._observations = observations or range(1, len(rewards) + 2)
        self._discounts = discounts or [1.0] * len(rewards)
        self._specs, self._time, self.actions = given_specs, len(rewards), []

    def reset(self):
        self._time = 0
        return dm_env.restart(self._observations[0])

    def step(self, action):
        time = self._time
        if time == len(self._rewards):
            return self.reset()
        self._time += 1
        self.actions.append(action)
        make = dm_env.truncation if self._time == len(self._rewards) else dm_env.transition
        return make(self._rewards[time], self._observations[time + 1], self._discounts[time])

    def observation_spec(self):
        return self._specs.get("observation", _spec_of(self._observations[0]))

    def action_spec(self):
        return self._specs.get("action", specs.Array((), int))

    def reward_spec(self):
        return self._specs.get("reward", _spec_of(self._rewards[0]))

    def discount_spec(self):
        return self._specs.get("discount", _spec_of(self._discounts[0]))


@pytest.fixture
def script():
    return Script


@pytest.fixture
def play():
    """One field of the next timesteps, which `step` alone gives."""
    return lambda environment, field, steps: [
        getattr(environment.step(0), field) for _ in range(steps)
    ]
