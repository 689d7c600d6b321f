import numpy as np
import pytest
import tensorflow as tf

import berus
from berus import networks


@pytest.mark.long
@pytest.mark.parametrize("returns", ["n_step", "lambda"])
def test_longer_returns_bring_a_late_reward_back(final_return, returns):
    task, config = "probe:discounting?delay=6", {"target_period": 10_000, "epsilon": 0.5}
    config |= {"rollout_length": 32, "learning_rate": 3e-3, "returns": returns}
    longer, single = {"trace_decay": 1}, {"n_step": 1, "trace_decay": 0}
    assert final_return("nstep_q", task, 15_000, config | longer, envs=4, episodes=1) == 1
    assert final_return("nstep_q", task, 15_000, config | single, envs=4, episodes=1) == 0.5


def test_with_hand_set_kernels_the_network_is_value_iteration():
    spec = berus.make_environment_spec(berus.environments.load("probe:navigation"))
    network = networks.build(networks.ValueIterationNetwork(spec, 6, channels=4), spec.observations)
    moves = [(0, 1), (1, 2), (2, 1), (1, 0)]
    from_rewards, from_values = np.zeros((3, 3, 2, 4)), np.zeros((3, 3, 1, 4))
    for action, (row, column) in enumerate(moves):
        from_rewards[row, column, 0, action], from_values[row, column, 0, action] = 1, 0.9
    network.from_rewards.w.assign(from_rewards)
    network.from_values.w.assign(from_values)
    rewards = np.random.default_rng(0).normal(size=(1, 7, 7, 2))
    values = np.zeros((7, 7))
    for _ in range(6):
        arrival = np.pad(rewards[0, ..., 0] + 0.9 * values, 1)
        values = np.max([arrival[row : row + 7, column : column + 7] for row, column in moves], 0)
    planned = network.plan(tf.constant(rewards, tf.float32))
    np.testing.assert_allclose(np.max(planned[0], axis=-1), values, atol=1e-5)


@pytest.mark.long
def test_planning_solves_unseen_mazes(final_return):
    config = {"discount": 0.8, "learning_rate": 5e-3, "rollout_length": 4, "n_step": 1}
    config |= {"epsilon": 0.2}
    task, options = "probe:navigation?size=4", {"envs": 8, "episodes": 300}
    assert final_return("nstep_q", task, 30_000, config | {"planning_sweeps": 6}, **options) > 0.85
    assert final_return("nstep_q", task, 30_000, config, **options) < 0.7


def test_planning_needs_a_map():
    spec = berus.make_environment_spec(berus.environments.load("probe:value"))
    with pytest.raises(berus.UsageError, match=r"needs one array of \[height, width, planes\]"):
        berus.agents.make_agent("nstep_q", spec, {"planning_sweeps": 3})
