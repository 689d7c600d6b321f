"""Proximal policy optimisation."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf
import tree

from berus import losses, networks
from berus.agents.actor_critic import ActorCritic, ActorCriticConfig, Estimates
from berus.agents.definition import Loss, Tensor
from berus.agents.experience import Rollout, RolloutConfig, SideTable
from berus.agents.parts import ObservationNormalizer, Part, RewardNormalizer
from berus.agents.sequences import shuffled_minibatches
from berus.config import Count, Fraction, NonNegative, Positive
from berus.networks import Activation
from berus.specs import EnvironmentSpec
from berus.types import NestedTensor

__all__ = ["PPO", "PPOConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(ActorCriticConfig, RolloutConfig):
    rollout_length: Count = 128
    activation: Activation = "tanh"
    shared_torso: bool = False
    learning_rate: Positive = 3e-4
    adam_epsilon: Positive = 1e-5
    value_cost: NonNegative = 1.0
    entropy_cost: NonNegative = 0.0
    epochs: Count = 4
    """Passes over each rollout."""
    minibatches: Count = 4
    """Updates in each pass."""
    clip_epsilon: Positive = 0.2
    """An action gains nothing from its probability changing by more than this share."""
    sequence_length: Count = 16
    """With an LSTM: the steps that stay together when shuffled, and that gradients flow through."""
    normalize_observations: bool = True
    """Whitens the observation's floats."""
    normalize_rewards: bool = True
    """Divides rewards by the deviation of the running return."""
    moments_decay: Fraction = 1.0
    """Each rollout multiplies the weight of earlier ones in those statistics by this."""


class _Minibatch(NamedTuple):
    rollout: Rollout
    estimates: Estimates
    log_prob: Tensor


class PPO(ActorCritic):
    """Several passes over each rollout with a clipped objective (Schulman et al. 2017)."""

    Config = PPOConfig

    def __init__(self, spec: EnvironmentSpec, config: PPOConfig) -> None:
        super().__init__(spec, config)
        self._advantages = networks.RunningMoments()

    def make_parts(self) -> Sequence[Part]:
        config, parts = self.config, list[Part]()
        if config.normalize_observations:
            parts.append(ObservationNormalizer(decay=config.moments_decay))
        if config.normalize_rewards:
            parts.append(RewardNormalizer(decay=config.moments_decay))
        return parts

    def prepare(self, batch: Rollout, seed: Tensor) -> NestedTensor:
        config, fresh = self.config, self._fresh(batch)
        rollout, outputs = fresh.rollout, self.unroll(fresh.rollout)
        advantage, targets = self.estimate(fresh, outputs)
        # A full rollout is standardised by itself. A short one would lose its signal that way, so
        # it borrows from those before it.
        rows = tf.reduce_sum(tf.cast(rollout.mask, tf.float64)) / rollout.mask.shape[1]
        self._advantages.update(advantage, rollout.mask, decay=1 - rows / config.rollout_length)
        steps = _Minibatch(
            rollout._replace(replayed=()),
            Estimates(self._advantages.standardize(advantage, 1e-16), targets),
            outputs.policy.log_prob(rollout.extras["sample"]),
        )
        length = config.sequence_length if config.lstm_size else 1
        batches = shuffled_minibatches(steps, length, config.minibatches, config.epochs, seed)
        turns = tf.range(batches.log_prob.shape[0]) % config.minibatches
        replayed = tree.map_structure(
            lambda x: tf.gather(tf.stack(tf.split(x, config.minibatches)), turns), batch.replayed
        )
        return batches._replace(rollout=batches.rollout._replace(replayed=replayed))

    def _own_loss(self, batch: _Minibatch) -> Loss:
        rollout, epsilon = batch.rollout, self.config.clip_epsilon
        outputs = self.unroll(rollout)
        change = outputs.policy.log_prob(rollout.extras["sample"]) - batch.log_prob  # [T, N]
        ratio = tf.exp(tf.where(rollout.mask, change, 0.0))
        surrogate = losses.clipped_surrogate(ratio, batch.estimates.advantage, epsilon)
        loss = self._combined(surrogate, outputs, batch.estimates, rollout.mask)
        clipped = losses.masked_mean(tf.cast(abs(ratio - 1) > epsilon, tf.float32), rollout.mask)
        return loss._replace(metrics={**loss.metrics, "clipped": clipped})

    def _tables(self) -> Mapping[str, SideTable]:
        """Each minibatch of a pass gets replayed items of its own."""
        return {
            name: dataclasses.replace(table, batch_size=table.batch_size * self.config.minibatches)
            for name, table in super()._tables().items()
        }
