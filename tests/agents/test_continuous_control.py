import numpy as np
import pytest
import tensorflow as tf
from dm_env import specs

import berus
from berus.agents import make_agent
from berus.agents.exploration import SeededNoise
from berus.environments.game import Game

QUICK = {"min_replay_size": 200, "warm_up_steps": 200, "batch_size": 64, "hidden_sizes": [32, 32]}


class Quadratic(Game):
    """One step. The state s is 1 or -1, and the reward is -(action - best(s)) ** 2."""

    def __init__(self, best, bounds=(-1, 1)):
        self._best, self._bounds, self._state = best, bounds, 1

    def observation_spec(self):
        return specs.Array([1], np.float32)

    def action_spec(self):
        return specs.BoundedArray([1], np.float64, *self._bounds)

    def _start(self):
        self._state = -self._state

    def _act(self, action):
        return -((action[0] - self._best(self._state)) ** 2), True

    def _observe(self):
        return np.float32([self._state])


class Investment(Quadratic):
    """The first action costs a tenth of itself, and is paid out at the second step."""

    def _start(self):
        self._state = 5.0

    def _act(self, action):
        if self._state == 5:
            self._state = action[0]
            return -0.1 * action[0], False
        return self._state, True


@pytest.mark.long
def test_ddpg_finds_the_best_action_of_each_state(trained):
    agent = trained("ddpg", lambda _: Quadratic(lambda s: 0.5 * s, (-1, 2)), 2_000, QUICK)
    actions = [agent.evaluation_actor()(np.float32([s]))[0] for s in (1, -1)]
    np.testing.assert_allclose(actions, [0.5, -0.5], atol=0.1)


@pytest.mark.long
@pytest.mark.parametrize("value_network", [False, True])
def test_sac_settles_on_the_softmax_of_the_reward(trained, value_network):
    config = {"temperature": 0.02, "tune_temperature": False, "value_network": value_network}
    agent = trained("sac", lambda _: Quadratic(lambda s: 0.5), 2_500, QUICK | config)
    actions = [agent.select_action(np.float32([1]))[0] for _ in range(1_000)]
    assert np.mean(actions) == pytest.approx(0.5, abs=0.05)
    assert np.std(actions) == pytest.approx(0.1, abs=0.03)


@pytest.mark.long
@pytest.mark.parametrize("value_network", [False, True])
def test_one_update_of_sac_changes_every_network(trained, value_network):
    config = {"min_replay_size": 8, "fused_updates": 1, "value_network": value_network}
    before, after = (trained("sac", "probe:continuous", steps, config) for steps in (7, 8))
    assert (before._learner.updates_done, after._learner.updates_done) == (0, 1)
    before, after = (agent.definition.get_weights() for agent in (before, after))
    assert len(before) == 4 + value_network
    for name in before:
        assert all((x != y).any() for x, y in zip(before[name], after[name], strict=True)), name


def test_sac_evaluates_its_policy_on_a_new_action_and_tunes_towards_the_target(gradients):
    spec = berus.make_environment_spec(berus.environments.load("probe:continuous"))
    seed, observation = (
        tf.constant([1, 2], tf.int64),
        SeededNoise(tf.zeros(2, tf.int64)).normal([64, 1]),
    )
    batch = berus.types.Transition(observation, None, None, None, None)
    for target, sign in [(-5, 1), (5, -1)]:
        sac = make_agent("sac", spec, {"target_entropy": target}).definition
        assert sac.policy_loss(batch, seed).value.shape == [64]
        [slope] = gradients(
            lambda s=sac: s.temperature_loss(batch, seed).value, [sac.log_temperature]
        )
        assert np.sign(slope) == sign


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "config"), [("ddpg", {"n_step": 1}), ("sac", {}), ("sac", {"value_network": True})]
)
def test_it_invests_only_if_it_bootstraps(final_return, name, config):
    def result(**more):
        return final_return(
            name, lambda _: Investment(None), 1_800, QUICK | config | more, episodes=1
        )

    assert result() > 0.5
    assert result(discount=0) < 0
