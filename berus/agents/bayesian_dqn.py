"""Thompson sampling on the last layer of a Q-network."""

import dataclasses
from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from berus import losses
from berus.agents.definition import Decision, Loss, Situation, Tensor, Update
from berus.agents.experience import ReplayConfig, Replayed
from berus.agents.exploration import epsilon_greedy, legal_actions
from berus.agents.q_learning import QLearning, ValueConfig
from berus.config import Count, Positive
from berus.losses import linear_posteriors, mask_illegal
from berus.networks import make_torso, zero_batch
from berus.specs import EnvironmentSpec
from berus.types import NestedTensor, Transition

__all__ = ["BayesianDQN", "BayesianDQNConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class BayesianDQNConfig(ValueConfig, ReplayConfig):
    target_period: Count = 64
    posterior_period: Count = 128
    """Updates between regressions."""
    posterior_batch_size: Count = 2_048
    """Items in each regression."""
    resample_period: Count = 32
    """Updates between draws of the weights that act."""
    noise_scale: Positive = 1.0
    """Sigma: the deviation that the regression expects of a target."""
    prior_scale: Positive = 0.3
    """Sigma 0: the deviation of each weight before any data."""


class BayesianDQN(QLearning):
    """Acts on weights drawn from a regression on learned features (Azizzadenesheli et al. 2018)."""

    Config = BayesianDQNConfig
    config: BayesianDQNConfig

    def __init__(self, spec: EnvironmentSpec, config: BayesianDQNConfig) -> None:
        super().__init__(spec, config)
        shape = spec.actions.num_values, self.network(zero_batch(spec.observations)).shape[1]
        self.mean, self.target_mean = (tf.Variable(tf.zeros(shape), False) for _ in range(2))
        self.root = tf.Variable(config.prior_scale * tf.eye(shape[1], None, shape[:1]), False)
        self.sample = tf.Variable(config.prior_scale * tf.random.normal(shape), False)
        self._items = tf.Variable(float(config.min_replay_size), False, dtype=tf.float64)

    def make_network(self) -> snt.Module:
        """From a batch of observations to features, [B, F]."""
        return make_torso(self.spec.observations, self.config.hidden_sizes)

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        q = _values(self.network(observation), self.mean if situation.evaluation else self.sample)
        return Decision(epsilon_greedy(q, 0.0, situation.noise, legal_actions(observation)))

    def experience(self) -> Replayed:
        return Replayed.transitions(self.spec, self.config)

    def updates(self) -> Sequence[Update]:
        config, size = self.config, self.config.posterior_batch_size
        return [
            *super().updates(),
            Update(self._count_items),
            Update(self._resample, period=config.resample_period),
            Update(self._regress, period=config.posterior_period, batch_size=size),
        ]

    def _targets(self, batch: Transition) -> Tensor:
        """The drawn weights pick the next action, and the target's mean values it."""
        following = batch.next_observation
        drawn = mask_illegal(
            _values(self.network(following), self.sample), legal_actions(following)
        )
        q_t = _values(self.target_network(following), self.target_mean)
        v_t = losses.select(q_t, tf.argmax(drawn, axis=-1))
        return tf.stop_gradient(batch.reward + self.config.discount * batch.discount * v_t)

    def _loss(self, batch: Transition, seed: Tensor) -> Loss:
        v_tm1 = losses.select(_values(self.network(batch.observation), self.mean), batch.action)
        error = self._targets(batch) - v_tm1  # [B]
        return Loss(losses.huber(error, self.config.huber_delta), priorities=tf.abs(error))

    def _regress(self, batch: Transition, seed: Tensor) -> None:
        config = self.config
        # A batch from a small table repeats its items, and a repeat is no new evidence.
        share = tf.minimum(self._items, config.replay_capacity) / batch.reward.shape[0]
        taken = tf.one_hot(tf.cast(batch.action, tf.int32), self.mean.shape[0], axis=0)  # [A, B]
        posterior = linear_posteriors(
            self.network(batch.observation),
            self._targets(batch),
            taken * tf.cast(tf.minimum(share, 1), tf.float32),
            config.noise_scale,
            config.prior_scale,
        )
        self.mean.assign(posterior.mean)
        self.root.assign(posterior.root)

    def _count_items(self, batch: Transition, seed: Tensor) -> None:
        self._items.assign_add(1 / self.config.updates_per_step)

    def _resample(self, batch: Transition, seed: Tensor) -> None:
        z = tf.random.stateless_normal(self.mean.shape, seed)
        self.sample.assign(self.mean + tf.linalg.matvec(self.root, z))

    def _copy_to_target(self, batch: Transition, seed: Tensor) -> None:
        super()._copy_to_target(batch, seed)
        self.target_mean.assign(self.mean)


def _values(features: Tensor, weights: Tensor) -> Tensor:
    return tf.matmul(features, weights, transpose_b=True)
