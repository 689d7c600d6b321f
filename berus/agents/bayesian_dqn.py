"""Bayesian DQN (Azizzadenesheli et al. 2018): Thompson sampling on a Q-network's last layer.

The network gives features, and is trained as in DQN. The last layer is fitted apart from it, by a
Bayesian linear regression for each action. The agent acts greedily on weights sampled from that
posterior, so it tries the actions whose values are uncertain.

The periods and scales suit small tasks, and the periods count updates. While the table holds fewer
items than the regression's batch, repeated items are weighted down. Evaluation acts on the
posterior mean.

In shapes, B is the batch size, A the number of actions and F the number of features.
"""

import dataclasses
from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.definition import Decision, Loss, Situation, Tensor, Update
from berus.agents.dqn import DQN, QLearningConfig
from berus.agents.experience import ReplayConfig
from berus.agents.exploration import epsilon_greedy, legal_actions
from berus.config import Count, Positive
from berus.specs import EnvironmentSpec
from berus.types import NestedTensor, Transition

__all__ = ["BayesianDQN", "BayesianDQNConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class BayesianDQNConfig(QLearningConfig, ReplayConfig):
    """The options of `BayesianDQN`."""

    target_period: Count = 64
    posterior_period: Count = 128
    """Updates between regressions."""
    posterior_batch_size: Count = 2_048
    """Items in each regression."""
    resample_period: Count = 32
    """Updates between samples of the weights that act."""
    noise_scale: Positive = 1.0
    """Sigma: the standard deviation that the regression assumes for a target."""
    prior_scale: Positive = 0.3
    """Sigma 0: the standard deviation of each weight before any data."""


class BayesianDQN(DQN):
    """Thompson sampling by Bayesian regression on the last layer (Azizzadenesheli et al. 2018).

    Attributes:
        mean: The posterior mean of the last layer's weights, [A, F].
        target_mean: Its periodic copy, which goes with the target network.
        root: A square root of the posterior covariance, [A, F, F].
        sample: The weights that act, [A, F].
    """

    Config = BayesianDQNConfig  # type: ignore[assignment]
    config: BayesianDQNConfig

    def __init__(self, spec: EnvironmentSpec, config: BayesianDQNConfig) -> None:
        super().__init__(spec, config)  # type: ignore[arg-type]
        num_actions = spec.actions.num_values
        num_features = self.network(networks.zero_batch(spec.observations)).shape[1]
        shape = num_actions, num_features
        identity = tf.eye(num_features, batch_shape=[num_actions])
        self.mean = tf.Variable(tf.zeros(shape), trainable=False)
        self.target_mean = tf.Variable(tf.zeros(shape), trainable=False)
        self.root = tf.Variable(config.prior_scale * identity, trainable=False)
        self.sample = tf.Variable(config.prior_scale * tf.random.normal(shape), trainable=False)
        # An update cannot see the table, so it infers the items inserted from the replay ratio.
        self._items = tf.Variable(float(config.min_replay_size), trainable=False, dtype=tf.float64)

    def make_network(self) -> snt.Module:
        """A new module from a batch of observations to features, [B, F]."""
        return networks.make_torso(self.spec.observations, self.config.hidden_sizes)

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """Takes the best action by the sampled weights or, in evaluation, by the mean."""
        weights = self.mean if situation.evaluation else self.sample
        q = _q_values(self.network(observation), weights)  # [B, A]
        epsilon = self.exploration_rate(situation)
        return Decision(epsilon_greedy(q, epsilon, situation.noise, legal_actions(observation)))

    def exploration_rate(self, situation: Situation) -> Tensor:
        """Zero, since the sampled weights do the exploring."""
        return 0.0

    def td_target(self, batch: Transition) -> Tensor:
        """`r + gamma * Q_target(s', a')`, [B], where the sampled weights pick a'."""
        o_t = batch.next_observation
        selector_t = _q_values(self.network(o_t), self.sample)  # [B, A]
        a_t = tf.argmax(losses.mask_illegal(selector_t, legal_actions(o_t)), axis=-1)  # [B]
        v_t = losses.select(_q_values(self.target_network(o_t), self.target_mean), a_t)  # [B]
        return tf.stop_gradient(batch.reward + self.config.discount * batch.discount * v_t)

    def loss(self, batch: Transition, seed: Tensor) -> Loss:
        """The Huber loss of the TD error under the posterior mean. It trains only the features."""
        q_tm1 = _q_values(self.network(batch.observation), self.mean)  # [B, A]
        error = self.td_target(batch) - losses.select(q_tm1, batch.action)  # [B]
        return Loss(losses.huber(error, self.config.huber_delta), priorities=tf.abs(error))

    def updates(self) -> Sequence[Update]:
        """The target copy, the sampling and the regression each have a period of their own."""
        config, size = self.config, self.config.posterior_batch_size
        return [
            *super().updates(),
            Update(self._count_items),
            Update(self.sample_weights, period=config.resample_period),
            Update(self.update_posterior, period=config.posterior_period, batch_size=size),
        ]

    def update_target(self, batch: NestedTensor, seed: Tensor) -> None:
        """Copies the online network and the posterior mean to their targets."""
        super().update_target(batch, seed)
        self.target_mean.assign(self.mean)

    def sample_weights(self, batch: Transition, seed: Tensor) -> None:
        """Samples the weights that act from the posterior."""
        z = tf.random.stateless_normal(self.mean.shape, seed)  # [A, F]
        self.sample.assign(self.mean + tf.linalg.matvec(self.root, z))

    def update_posterior(self, batch: Transition, seed: Tensor) -> None:
        """For each action, regresses the TD targets of its transitions on their features."""
        config = self.config
        # A batch from a small table repeats its items, and a repeat is no new evidence.
        table_size = tf.minimum(self._items, config.replay_capacity)
        weight = tf.cast(tf.minimum(table_size / batch.reward.shape[0], 1), tf.float32)
        taken = tf.one_hot(tf.cast(batch.action, tf.int32), self.mean.shape[0], axis=0)  # [A, B]
        posterior = losses.linear_posteriors(
            features=self.network(batch.observation),
            targets=self.td_target(batch),
            counts=taken * weight,
            noise_scale=config.noise_scale,
            prior_scale=config.prior_scale,
        )
        self.mean.assign(posterior.mean)
        self.root.assign(posterior.root)

    def _count_items(self, batch: Transition, seed: Tensor) -> None:
        self._items.assign_add(1 / self.config.updates_per_step)


def _q_values(features: Tensor, weights: Tensor) -> Tensor:
    """The last layer: [B, F] and [A, F] give [B, A]."""
    return tf.matmul(features, weights, transpose_b=True)
