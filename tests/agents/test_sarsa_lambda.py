import dm_env
import numpy as np
import pytest
from dm_env import specs

import berus
from berus.agents import make_agent


def online_lambda_return(start, features, rewards, discounts, alpha, decay):
    """After each step, redoes all of the episode's updates with the returns known by then."""
    history = [start]
    for horizon in range(1, len(rewards) + 1):
        returns, following = [], history[horizon - 1] @ features[horizon]
        for t in reversed(range(horizon)):
            bootstrap = history[t] @ features[t + 1]
            following = rewards[t] + discounts[t] * ((1 - decay) * bootstrap + decay * following)
            returns.insert(0, following)
        weights = start
        for x, target in zip(features, returns, strict=False):
            weights = weights + alpha * (target - weights @ x) * x
        history.append(weights)
    return history[1:]


def test_the_weights_equal_those_of_the_online_lambda_return():
    rng = np.random.default_rng(0)
    observations = specs.BoundedArray([2], np.float32, 0, 1)
    scalar = specs.Array([], np.float32)
    spec = berus.specs.EnvironmentSpec(observations, specs.DiscreteArray(2), scalar, scalar)
    config = {"tilings": 4, "tiles": 2, "table_size": 16, "trace_decay": 0.8, "discount": 0.9}
    agent = make_agent("sarsa_lambda", spec, {**config, "epsilon": 0.3, "learning_rate": 0.4})
    weights, coder = agent.definition.weights, agent.definition.coder

    def features(observation, action):
        x = np.zeros_like(weights)
        x[action, coder(observation)] = 1
        return x.ravel()

    for final_discount in (0.0, 1.0, 0.0):
        seen, rewards = rng.random((13, 2), np.float32), rng.normal(size=12)
        discounts = np.array([*rng.choice([1.0, 0.5], 11), final_discount])
        start, history = weights.ravel().copy(), []
        agent.observe_first(dm_env.restart(seen[0]))
        actions = [agent.select_action(seen[0])]
        for t in range(12):
            kind = dm_env.StepType.LAST if t == 11 else dm_env.StepType.MID
            agent.observe(actions[t], dm_env.TimeStep(kind, rewards[t], discounts[t], seen[t + 1]))
            actions.append(agent.select_action(seen[t + 1]))
            history.append(weights.ravel().copy())
        x = list(map(features, seen, actions))
        expected = online_lambda_return(start, x, rewards, 0.9 * discounts, 0.1, 0.8)
        np.testing.assert_allclose(history, expected, rtol=0, atol=1e-10)


@pytest.mark.long
def test_it_solves_mountain_car_sooner_with_traces(trained):
    config = {"low": [-1.2, -0.07, 0], "high": [0.6, 0.07, 100]}
    traces, none = (
        trained("sarsa_lambda", "bsuite:mountain_car/0", 15_000, {**config, "trace_decay": decay})
        for decay in (0.9, 0)
    )
    assert np.mean(traces.returns[-20:]) > -200
    assert len(traces.returns) > 1.5 * len(none.returns)


def test_an_unbounded_observation_needs_a_range():
    spec = berus.make_environment_spec(berus.environments.load("bsuite:mountain_car/0"))
    with pytest.raises(berus.UsageError, match="Set low and high"):
        make_agent("sarsa_lambda", spec)
    with pytest.raises(berus.UsageError, match="low has 2 entries, but observations have 3"):
        make_agent("sarsa_lambda", spec, {"low": [0, 0], "high": [1]})
