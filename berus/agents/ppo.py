"""Proximal policy optimisation (Schulman et al. 2017).

The agent collects a rollout of T steps from each of N environments and estimates its advantages
with GAE. It then makes several passes over the rollout in shuffled minibatches. The clipped
objective keeps the policy near the one that collected the steps.

It departs from the paper in these ways. The learning rate is constant. Observations and rewards
are normalised by running statistics, and advantages are standardised over the rollout.

All that is PPO is in this file. The base class, `ActorCritic`, does the following for it:

- Networks: `make_network` puts a policy head and a value head on an MLP from `make_torso`, with
  an LSTM between them if `lstm_size` is above 0. `unroll` runs that network along a rollout.
- Acting: `act` samples from the policy, and stores the sample in the step's extras as "sample".
- Advantages: `estimate` calls `estimate_advantages`, below, with a rollout's values and rewards.
- Optimising: `objectives` has Adam minimise `loss`, below, with the gradient's norm clipped.
- Parts: it applies what `make_parts` attaches, which here is the two normalisers.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from berus import losses, networks
from berus.agents.actor_critic import ActorCritic, ActorCriticConfig
from berus.agents.definition import Loss, Tensor
from berus.agents.experience import Rollout, RolloutConfig, Rollouts
from berus.agents.parts import ObservationNormalizer, Part, RewardNormalizer, split_replayed
from berus.agents.sequences import shuffled_minibatches
from berus.config import Count, Fraction, NonNegative, Positive
from berus.networks import Activation
from berus.specs import EnvironmentSpec

__all__ = ["PPO", "Minibatch", "PPOConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(ActorCriticConfig, RolloutConfig):
    """The options of `PPO`. Gamma is the inherited `discount`, and GAE's lambda `trace_decay`."""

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
    """The objective clips the probability ratio to within this distance of 1."""
    sequence_length: Count = 16
    """With an LSTM: the steps that stay together when shuffled, and that gradients flow through."""
    normalize_observations: bool = True
    """Standardises the observation's numbers by their running mean and variance."""
    normalize_rewards: bool = True
    """Divides rewards by the standard deviation of the running return."""
    moments_decay: Fraction = 1.0
    """Each rollout multiplies the weight of earlier ones in those statistics by this."""


class Minibatch(NamedTuple):
    """What one update learns from: B sequences of L steps. Without an LSTM, L is 1."""

    rollout: Rollout
    advantages: Tensor
    """[L, B]"""
    targets: Tensor
    """[L, B, H], for the value function. H, the number of values, is 1 unless a part adds one."""
    old_log_prob: Tensor
    """[L, B]: of each action, under the policy that collected it."""


class PPO(ActorCritic):
    """Several passes over each rollout with a clipped objective (Schulman et al. 2017)."""

    Config = PPOConfig

    def __init__(self, spec: EnvironmentSpec, config: PPOConfig) -> None:
        super().__init__(spec, config)
        self._advantages = networks.RunningMoments()

    def make_parts(self) -> Sequence[Part]:
        """The normalisers. Extend this list to attach a part, such as an exploration bonus."""
        config, parts = self.config, list[Part]()
        if config.normalize_observations:
            parts.append(ObservationNormalizer(decay=config.moments_decay))
        if config.normalize_rewards:
            parts.append(RewardNormalizer(decay=config.moments_decay))
        return parts

    def experience(self) -> Rollouts:
        """Every `rollout_length` steps, the latest steps go to `prepare` and are then dropped."""
        tables = self.side_tables(self.config.minibatches)  # Empty, unless a part uses replay.
        return Rollouts(self.spec, self.config, self.extras_spec(), tables)

    def estimate_advantages(
        self, v_tm1: Tensor, r_t: Tensor, discount_t: Tensor, v_t: Tensor, continues_t: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Generalised advantage estimation (Schulman et al. 2016), and the value targets.

        `A[t] = delta[t] + gamma * lambda * A[t + 1]`, until the episode or the rollout ends.
        `discount_t` is gamma, or 0 where the episode terminated.
        """
        delta = r_t + discount_t * v_t - v_tm1  # [T, N]
        decay = discount_t * self.config.trace_decay * tf.cast(continues_t, tf.float32)  # [T, N]
        advantages = losses.discounted_sums(delta, decay)  # [T, N]
        return advantages, v_tm1 + advantages

    def normalize_advantages(self, advantages: Tensor, mask: Tensor) -> Tensor:
        """Standardises the advantages, [T, N], of a rollout whose real steps `mask` marks.

        A full rollout is standardised by its own mean and variance. One that an episode's end cut
        short would lose its signal that way, so earlier rollouts make up its missing share.
        """
        length = tf.reduce_sum(tf.cast(mask, tf.float64)) / mask.shape[1]
        self._advantages.update(advantages, mask, decay=1 - length / self.config.rollout_length)
        return self._advantages.standardize(advantages, epsilon=1e-16)

    def prepare(self, batch: Rollout, seed: Tensor) -> Minibatch:
        """Turns a rollout into `epochs * minibatches` minibatches, stacked on a new first axis."""
        config = self.config
        rollout, rewards = self.preprocess_rollout(batch)
        outputs = self.unroll(rollout)  # No update has been made yet, so this is the old policy.
        advantages, targets = self.estimate(rollout, rewards, outputs)  # [T, N], [T, N, H]
        steps = Minibatch(
            rollout=rollout._replace(replayed=()),
            advantages=self.normalize_advantages(advantages, rollout.mask),
            targets=targets,
            old_log_prob=outputs.policy.log_prob(rollout.extras["sample"]),
        )
        length = config.sequence_length if config.lstm_size else 1
        shuffled: Minibatch = shuffled_minibatches(
            steps, length, config.minibatches, config.epochs, seed
        )  # [epochs * minibatches, L, B, ...]
        # What parts sampled from replay is not steps of this rollout, so it is not shuffled.
        rollouts = split_replayed(batch.replayed, shuffled.rollout, config.minibatches)
        return shuffled._replace(rollout=rollouts)

    def loss(self, batch: Minibatch, seed: Tensor) -> Loss:
        """`-L_clip + value_cost * L_value - entropy_cost * entropy`, on one minibatch."""
        config, epsilon = self.config, self.config.clip_epsilon
        rollout, advantages, targets, old_log_prob = batch
        outputs = self.unroll(rollout)

        def mean(x: Tensor) -> Tensor:
            return losses.masked_mean(x, rollout.mask)  # Padding is left out.

        log_prob = outputs.policy.log_prob(rollout.extras["sample"])  # [L, B]
        ratio = tf.exp(tf.where(rollout.mask, log_prob - old_log_prob, 0.0))  # [L, B]
        clipped_ratio = tf.clip_by_value(ratio, 1 - epsilon, 1 + epsilon)  # [L, B]
        policy_loss = mean(-tf.minimum(ratio * advantages, clipped_ratio * advantages))

        value_error = targets - outputs.values  # [L, B, H]
        value_loss = mean(tf.reduce_sum(0.5 * tf.square(value_error), axis=-1))
        entropy = mean(outputs.policy.entropy())

        loss = policy_loss + config.value_cost * value_loss - config.entropy_cost * entropy
        clip_fraction = mean(tf.cast(abs(ratio - 1) > epsilon, tf.float32))
        metrics = {"value_loss": value_loss, "entropy": entropy, "clipped": clip_fraction}
        return Loss(loss, metrics=metrics)
