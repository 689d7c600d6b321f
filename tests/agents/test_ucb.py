import dm_env
import numpy as np
from dm_env import specs

import berus
from berus.agents import make_agent

CHANCES = np.array([0.2, 0.5, 0.8])
SCALAR = specs.Array([], np.float32)
SPEC = berus.specs.EnvironmentSpec(SCALAR, specs.DiscreteArray(3), SCALAR, SCALAR)


def pull(rounds, bandits=10, **config):
    """The agent, and its arms and rewards, [rounds, bandits]."""
    agent, rng = make_agent("ucb", SPEC, config, num_environments=bandits), np.random.default_rng(0)
    arms, rewards = np.zeros((rounds, bandits), int), np.zeros((rounds, bandits))
    for t in range(rounds):
        arms[t] = agent.select_actions([0.0] * bandits)
        rewards[t] = rng.random(bandits) < CHANCES[arms[t]]
        for index in range(bandits):
            agent.observe_in(index, arms[t, index], dm_env.termination(rewards[t, index], 0.0))
    return agent, arms, rewards


def test_each_bandit_has_its_own_sample_means_and_ignores_first_rows():
    agent, arms, rewards = pull(50)
    agent.observe_in(0, 0, dm_env.restart(0.0))
    expected = [
        [r[a == arm].mean() for arm in range(3)] for a, r in zip(arms.T, rewards.T, strict=True)
    ]
    np.testing.assert_allclose(agent.definition.means, expected, atol=1e-12)


def test_regret_grows_logarithmically_only_with_the_bonus():
    def growth(**config):
        regret = (0.8 - CHANCES[pull(4_000, **config)[1]]).mean(axis=1).cumsum()
        return regret[-1] / regret[999]

    assert growth() < 1.8
    assert growth(exploration=0) > 3
