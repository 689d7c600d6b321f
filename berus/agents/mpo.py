"""Maximum a posteriori policy optimisation (Abdolmaleki et al. 2018).

The E-step samples actions from the target policy, and weights them by a softmax of their values.
Its temperature is learned, so that the weights stay within a KL of `epsilon` from uniform. The
M-step fits a Gaussian policy to the weighted actions. Lagrange multipliers hold it within a small
KL of the target policy. No gradient passes through the critic.

The mean and the deviation are fitted and bounded apart, as in the authors' second paper, Relative
Entropy Regularized Policy Iteration. Unlike in the first, the critic learns from n-step returns and
not by Retrace, the covariance is diagonal, and each dimension has its own bounds. The networks are
small, and their targets are copied often. A cost keeps the mean within the actions' range.

In shapes, B is the batch size, N the number of sampled actions, and D the size of an action, which
is flat and is clipped to [-1, 1].
"""

import dataclasses
import math
from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.definition import (
    AgentDefinition,
    Decision,
    Loss,
    Objective,
    Situation,
    Tensor,
    Update,
)
from berus.agents.experience import Experience, ReplayConfig, Replayed
from berus.agents.exploration import SeededNoise
from berus.config import Count, NonNegative, Positive, Widths
from berus.specs import Array, EnvironmentSpec
from berus.types import NestedTensor, Transition

__all__ = ["MPO", "MPOConfig", "e_step", "m_step"]

_MIN_LOG_STD, _MAX_LOG_STD = -7.0, 1.0
_DUAL_SPEED, _LARGEST_LOG_DUAL = 10.0, 18.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class MPOConfig(ReplayConfig):
    """The options of `MPO`."""

    n_step: Count = 5
    batch_size: Count = 128
    replay_capacity: Count = 200_000
    min_replay_size: Count = 1_000
    hidden_sizes: Widths = (64, 64)
    """Widths of the hidden layers of both networks."""
    learning_rate: Positive = 1e-3
    """Adam's step size. That of the duals' logarithms is ten times as large."""
    target_period: Count = 25
    """Updates between copies to the target networks."""
    num_samples: Count = 16
    """Actions that are sampled in each state."""
    epsilon: Positive = 0.1
    """The KL that the E-step's weights may have from uniform ones."""
    epsilon_mean: Positive = 0.01
    """The KL by which each dimension's mean may move from the target policy's."""
    epsilon_stddev: Positive = 1e-5
    """The same for its standard deviation."""
    bound_cost: NonNegative = 1.0
    """Weight of the squared distance by which the policy's mean is out of range."""


def e_step(q: Tensor, temperature: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """From the values of sampled actions, [N, B], their weights and the temperature's loss, [B].

    That loss is the dual, `eta * (epsilon + log mean exp(Q / eta))`, less the mean value.
    """
    logits = tf.stop_gradient(q - tf.reduce_mean(q, axis=0)) / temperature
    log_total = tf.reduce_logsumexp(logits, axis=0)  # [B]
    dual = temperature * (epsilon + log_total - math.log(q.shape[0]))
    return tf.stop_gradient(tf.exp(logits - log_total)), dual


def m_step(
    online: losses.Gaussian, target: losses.Gaussian, actions: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The weighted negative log likelihood of `actions`, [N, B, D], and the KLs from `target`.

    Returns:
        The first, [B], is summed over two policies: `target` with the online mean, and with the
        online deviation. The KLs, [B, 2, D], are those of the same two.
    """
    parts = target._replace(mean=online.mean), target._replace(log_std=online.log_std)
    log_prob = parts[0].log_prob(actions) + parts[1].log_prob(actions)  # [N, B]
    kl = tf.stack([target.kl_divergence(part) for part in parts], axis=1)
    return -tf.reduce_sum(weights * log_prob, axis=0), kl


class MPO(AgentDefinition):
    """Fits a policy to actions weighted by their values, within a KL (Abdolmaleki et al. 2018).

    Attributes:
        log_temperature: A tenth of the logarithm of eta, so that it learns faster.
        log_multipliers: Likewise for the multipliers of the mean and the deviation, [2, D].
    """

    Config = MPOConfig
    action_kinds = ("continuous", "unbounded")
    config: MPOConfig

    def __init__(self, spec: EnvironmentSpec, config: MPOConfig) -> None:
        super().__init__(spec, config)
        self.box = networks.ActionBox(spec.actions)
        observations, actions = spec.observations, Array([self.box.size], "float32")
        self.policy = networks.build(self.make_network(2 * self.box.size), observations)
        self.target_policy = networks.build(self.make_network(2 * self.box.size), observations)
        self.critic = networks.build(self.make_critics(1), observations, actions)
        self.target_critic = networks.build(self.make_critics(1), observations, actions)
        networks.copy_weights(self.policy, self.target_policy)
        networks.copy_weights(self.critic, self.target_critic)
        self.log_temperature = tf.Variable(0.0)
        self.log_multipliers = tf.Variable(tf.zeros([2, self.box.size]))

    def make_network(self, outputs: int) -> snt.Module:
        """A new policy, from a batch of observations to [B, outputs]."""
        return networks.make_mlp(self.spec.observations, [*self.config.hidden_sizes, outputs])

    def make_critics(self, count: int) -> snt.Module:
        """A new critic, from observations and actions, [..., B, D], to [count, ..., B]."""
        return networks.Critics(self.spec.observations, count, self.config.hidden_sizes)

    def distribution(self, policy: snt.Module, observation: NestedTensor) -> losses.Gaussian:
        """What the online or the target policy does, before clipping."""
        mean, raw = tf.split(0.1 * policy(observation), 2, axis=1)  # [B, D] each
        return losses.Gaussian(mean, tf.clip_by_value(raw - 0.5, _MIN_LOG_STD, _MAX_LOG_STD))

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """Samples the policy or, in evaluation, takes its mean."""
        gaussian = self.distribution(self.policy, observation)
        action = gaussian.mean if situation.evaluation else gaussian.sample(situation.noise)
        return Decision(self.box.action(action))

    def experience(self) -> Experience:
        """Stores one n-step transition for each action in a replay table."""
        return Replayed.transitions(self.spec, self.config)

    def objectives(self) -> Sequence[Objective]:
        """One Adam minimises `loss` over the networks and the duals."""
        trained = self.critic, self.policy, self.log_temperature, self.log_multipliers
        optimizer = snt.optimizers.Adam(self.config.learning_rate)
        return [Objective("loss", self.loss, networks.trainable_variables(trained), optimizer)]

    def loss(self, batch: Transition, seed: Tensor) -> Loss:
        """The losses of the critic, the policy and the duals. One set of samples serves all."""
        config, o_t = self.config, batch.next_observation
        target = self.distribution(self.target_policy, o_t)
        normal = SeededNoise(seed).normal([config.num_samples, *target.mean.shape])
        a_t = target.mean + tf.exp(target.log_std) * normal  # [N, B, D]
        q_t = self.target_critic(o_t, tf.clip_by_value(a_t, -1.0, 1.0))[0]  # [N, B]

        q_tm1 = self.critic(batch.observation, self.box.unit(batch.action))[0]  # [B]
        discount_t = config.discount * batch.discount  # [B]
        error = losses.td_error(q_tm1, batch.reward, discount_t, tf.reduce_mean(q_t, axis=0))

        temperature = tf.exp(_DUAL_SPEED * self.log_temperature)
        weights, temperature_loss = e_step(q_t, temperature, config.epsilon)  # [N, B], [B]
        online = self.distribution(self.policy, o_t)
        policy_loss, kl = m_step(online, target, a_t, weights)  # [B], [B, 2, D]
        outside = tf.square(tf.nn.relu(tf.abs(online.mean) - 1))  # [B, D]
        policy_loss += config.bound_cost * tf.reduce_sum(outside, axis=1)

        # The policy minimises alpha * (KL - epsilon), and each multiplier alpha maximises it.
        alpha = tf.exp(_DUAL_SPEED * self.log_multipliers)  # [2, D]
        excess = kl - tf.constant([[config.epsilon_mean], [config.epsilon_stddev]])
        lagrangian = tf.stop_gradient(alpha) * kl - alpha * tf.stop_gradient(excess)  # [B, 2, D]
        policy_loss += tf.reduce_sum(lagrangian, axis=[1, 2])

        metrics = {"temperature": temperature, "stddev": tf.exp(online.log_std)}
        metrics |= {"kl_mean": kl[:, 0], "kl_stddev": kl[:, 1], "td_error": tf.abs(error)}
        loss = 0.5 * tf.square(error) + temperature_loss + policy_loss  # [B]
        return Loss(loss, tf.abs(error), metrics)

    def updates(self) -> Sequence[Update]:
        """Calls `update_target` after every `target_period` updates, and `clip_duals` after all."""
        return [
            Update(self.update_target, period=self.config.target_period),
            Update(self.clip_duals),
        ]

    def update_target(self, batch: Transition, seed: Tensor) -> None:
        """Copies both networks to their targets."""
        networks.copy_weights(self.policy, self.target_policy)
        networks.copy_weights(self.critic, self.target_critic)

    def clip_duals(self, batch: Transition, seed: Tensor) -> None:
        """A dual whose bound is never met would otherwise fall too far to come back."""
        most = _LARGEST_LOG_DUAL / _DUAL_SPEED
        for logarithm in self.log_temperature, self.log_multipliers:
            logarithm.assign(tf.clip_by_value(logarithm, -most, most))
