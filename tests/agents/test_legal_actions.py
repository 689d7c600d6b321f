import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf
from dm_env import specs

import berus
from berus.agents import DQN, make_agent
from berus.environments.game import Game
from berus.types import Transition


class Masked(Game):
    _step_limit = 5

    def __init__(self):
        self._rng, self.illegal, self.taken = np.random.default_rng(0), 0, set()

    def observation_spec(self):
        return {"legal_actions": specs.Array([4], bool)}

    def action_spec(self):
        return specs.DiscreteArray(4)

    def _start(self):
        self._legal = self._rng.permutation([True, True, False, False])

    def _act(self, action):
        self.illegal += not self._legal[action]
        self.taken.add(int(action))
        self._start()
        return 0, False

    def _observe(self):
        return {"legal_actions": self._legal}


@pytest.mark.parametrize(
    ("name", "config"),
    [
        *[(name, {"epsilon": 0.5}) for name in ("dqn", "boot_dqn", "nstep_q")],
        *[(name, {}) for name in ("bayesian_dqn", "generalist", "mcts", "ppo", "rnd", "impala")],
    ],
)
def test_no_illegal_action_is_taken(name, config):
    environment = Masked()
    actor = make_agent(name, berus.make_environment_spec(environment), config)
    for _ in range(300):
        environment.step(actor.select_action(environment.reset().observation))
    assert (environment.illegal, environment.taken) == (0, {0, 1, 2, 3})


def test_no_illegal_action_is_bootstrapped_from():
    class Constant(DQN):
        def make_network(self):
            return snt.Sequential([lambda _: tf.zeros([1, 1]), snt.Linear(4)])

    dqn = Constant(berus.make_environment_spec(Masked()), DQN.Config(discount=1))
    next(v for v in dqn.target_network.variables if v.shape == [4]).assign([9, 2, 3, 9])
    observation = {"legal_actions": tf.constant([[False, True, True, False]])}
    batch = Transition(observation, tf.constant([1]), tf.zeros(1), tf.ones(1), observation)
    assert dqn.loss(batch, None).priorities.numpy() == [3]
