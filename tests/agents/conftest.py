import dm_env
import numpy as np
import pytest
from dm_env import specs

import berus


class Corridor(dm_env.Environment):
    """Three steps. Action 1 at the first earns 1 at the last; action 0 earns 0.2 at once.

    With `nested`, the observation is a dict of an integer, bytes and doubles.
    """

    def __init__(self, nested=False, prize=1.0):
        self._nested, self._prize = nested, prize

    def reset(self):
        self._time = self._patient = 0
        return dm_env.restart(self._observation())

    def step(self, action):
        reward = 0.0
        if self._time == 0:
            self._patient, reward = int(action), 0.2 * (1 - int(action))
        self._time += 1
        if self._time == 3:
            return dm_env.termination(self._prize * self._patient, self._observation())
        return dm_env.transition(reward, self._observation())

    def _observation(self):
        if self._nested:
            return {"time": self._time, "more": (np.uint8([255 * self._patient]), np.ones(2))}
        return np.float32([*np.eye(4)[self._time], self._patient])

    def observation_spec(self):
        if self._nested:
            more = (specs.Array([1], np.uint8), specs.Array([2], np.float64))
            return {"time": specs.DiscreteArray(4), "more": more}
        return specs.Array([5], np.float32)

    def action_spec(self):
        return specs.DiscreteArray(2)


@pytest.fixture
def corridor():
    return Corridor


@pytest.fixture
def play():
    """Runs an agent, and gives each episode's return."""

    def play(agent, environment, episodes):
        log = berus.loggers.InMemoryLogger()
        berus.EnvironmentLoop(environment, agent, logger=log).run(num_episodes=episodes)
        return [float(row["episode_return"]) for row in log.data]

    return play


@pytest.fixture(params=["embedded", "reverb"])
def backend(request):
    if request.param == "reverb":
        pytest.importorskip("reverb")
    return request.param
