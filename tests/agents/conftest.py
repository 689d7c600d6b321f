import os

import dm_env
import numpy as np
import pytest
from dm_env import specs

import berus

SEED = int(os.environ.get("BERUS_TEST_SEED", 0))
"""The learning tests should pass with any."""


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


@pytest.fixture
def trained():
    """Trains an agent on a named environment, and gives it."""

    def trained(agent, name, steps, config=None, *, envs=1, seed=SEED):
        def factory(seed):
            return berus.environments.load(name, seed) if isinstance(name, str) else name(seed)

        with berus.environments.VectorEnvironment(factory, envs, seed=seed) as environments:
            spec = berus.make_environment_spec(environments)
            agent = berus.agents.make_agent(agent, spec, config, seed=seed, num_environments=envs)
            log = berus.loggers.InMemoryLogger()
            berus.VectorLoop(environments, agent, logger=log).run(num_steps=steps)
        agent.held_out = factory(12345)
        agent.returns = [float(row["episode_return"]) for row in log.data]
        return agent

    return trained


@pytest.fixture
def final_return(trained, play):
    """Trains likewise, and gives the mean return of the evaluation policy."""

    def final_return(*arguments, episodes=200, **options):
        agent = trained(*arguments, **options)
        return np.mean(play(agent.evaluation_actor(), agent.held_out, episodes))

    return final_return


@pytest.fixture
def gradients():
    """The gradient of a loss's mean for each of some variables, with zeros where there is none."""
    import tensorflow as tf

    def gradients(loss, variables):
        with tf.GradientTape() as tape:
            value = tf.reduce_mean(loss())
        found = tape.gradient(value, list(variables), unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient).numpy() for gradient in found]

    return gradients


@pytest.fixture(params=["embedded", "reverb"])
def backend(request):
    if request.param == "reverb":
        pytest.importorskip("reverb")
    return request.param
