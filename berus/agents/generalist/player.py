"""A policy and its critic, with their losses. The exploiter is one, and the explorer another."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import sonnet as snt
import tensorflow as tf

from berus.agents.definition import Noise, Tensor

from .actions import ActionCodec, Draw
from .policy_networks import Critic, Layers, PolicyNetwork

__all__ = ["Player", "Transitions"]

_FIRST_TEMPERATURE = 0.02
"""In deviations of the returns, for each nat."""
_LOG_TEMPERATURE_RANGE = (-12.0, 2.0)
_TEMPERATURE_SPEED = 2.0


class Transitions(NamedTuple):
    """A batch of n-step transitions, as the networks read them."""

    features: Tensor
    legal: Tensor
    action: Tensor
    reward: Tensor
    """The discounted sum."""
    discount: Tensor
    """That of the next state's value, with gamma."""
    next_features: Tensor
    next_legal: Tensor
    mask: Tensor
    """False for an item that starts at an episode's final observation, and so is no transition."""

    def first(self, count: int) -> "Transitions":
        """So many of the items."""
        return Transitions._make(x if x is None else x[:count] for x in self)


class Player(snt.Module):
    """Soft actor-critic with one critic, no target network and no entropy in the values.

    Attributes:
        log_temperatures: For the continuous entries and for the choices, over their speed.
    """

    def __init__(
        self,
        codec: ActionCodec,
        inputs: int,
        policy_sizes: Sequence[int],
        critic_sizes: Sequence[int],
        entropies: tuple[float, float],
    ) -> None:
        """`entropies` are the targets: for each continuous entry, and a share for the choices."""
        super().__init__()
        self._codec, self._entropies = codec, entropies
        self.policy = PolicyNetwork(inputs, policy_sizes, codec.continuous + codec.size)
        self.critic = Critic(inputs, codec.size, codec.choices, critic_sizes)
        start = math.log(_FIRST_TEMPERATURE) / _TEMPERATURE_SPEED
        self.log_temperatures = tf.Variable(tf.fill([2], start))

    def td_error(self, steps: Transitions, bound: Tensor, noise: Noise) -> Tensor:
        """`r + gamma * Q(s', a') - Q(s, a)`, [B], normalised. No value is taken beyond `bound`."""
        head, outputs = self.critic.head, self.policy(steps.next_features)
        a_t = self._codec.sample(outputs, steps.next_legal, self._draw(outputs, noise))
        v_t = tf.clip_by_value(head.predict(self.critic(steps.next_features, a_t)), -bound, bound)
        target = head.adapt(steps.reward + steps.discount * v_t[:, 0], steps.mask)
        q_tm1 = head(self.critic(steps.features, steps.action))[:, 0]
        return tf.where(steps.mask, target - q_tm1, 0.0)

    def policy_loss(self, steps: Transitions, noise: Noise) -> tuple[Tensor, Tensor]:
        """The loss of the policy and the temperatures, [B], and the two entropies, [B, 2]."""
        codec, outputs = self._codec, self.policy(steps.features)
        action, entropy = codec.differentiable(outputs, steps.legal, self._draw(outputs, noise))
        q = self.critic.head(self.critic(steps.features, action))[:, 0]
        temperatures = tf.stop_gradient(tf.exp(_TEMPERATURE_SPEED * self.log_temperatures))
        each, share = self._entropies
        most = codec.most_entropy(steps.legal)
        target = tf.stack([tf.fill(most.shape, each * codec.free), share * most], axis=1)
        tuning = self.log_temperatures * tf.stop_gradient(entropy - target)
        return tf.reduce_sum(tuning - temperatures * entropy, axis=1) - q, entropy

    def layers(self, features: Tensor, action: Tensor) -> tuple[Layers, Layers]:
        """The critic's and the policy's."""
        return self.critic.layers(features, action), self.policy.layers(features)

    def project(self) -> None:
        """Takes the weights back to unit length, and the temperatures into their range."""
        for torso in self.policy.torso, *self.critic.torsos:
            torso.project()
        low, high = (x / _TEMPERATURE_SPEED for x in _LOG_TEMPERATURE_RANGE)
        self.log_temperatures.assign(tf.clip_by_value(self.log_temperatures, low, high))

    def _draw(self, outputs: Tensor, noise: Noise) -> Draw:
        rows, codec = outputs.shape[0], self._codec
        return Draw(noise.normal([rows, codec.continuous]), noise.uniform([rows, codec.choices]))
