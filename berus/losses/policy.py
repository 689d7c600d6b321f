"""Distributions of actions, and the losses that improve them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import tensorflow as tf
from tensorflow import Tensor

from berus.losses.value import require_same_shape, select

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(Protocol):
    """A batch of distributions, of shape [...]. A sample, [..., D], has D independent entries."""

    def sample(self, noise: Any) -> Tensor:
        """One sample of each. `noise` has the methods `uniform(shape)` and `normal(shape)`."""

    def mode(self) -> Tensor:
        """The likeliest sample of each, [..., D]."""

    def log_prob(self, sample: Tensor) -> Tensor:
        """The joint log probability, [...], so that a ratio is that of the whole action."""

    def entropy(self) -> Tensor:
        """The joint entropy, [...]."""


class Categorical(NamedTuple):
    """A `Distribution` of D independent choices, each among A."""

    logits: Tensor
    """[..., D, A]"""

    def sample(self, noise: Any) -> Tensor:
        # The Gumbel-max trick: the largest logit under Gumbel noise is a sample of the softmax.
        gumbel = tf.math.log(-tf.math.log(noise.uniform(self.logits.shape) + 1e-20))
        return tf.argmax(self.logits - gumbel, axis=-1, output_type=tf.int32)

    def mode(self) -> Tensor:
        return tf.argmax(self.logits, axis=-1, output_type=tf.int32)

    def log_prob(self, sample: Tensor) -> Tensor:
        return tf.reduce_sum(select(tf.nn.log_softmax(self.logits), sample), axis=-1)

    def entropy(self) -> Tensor:
        log_p = tf.nn.log_softmax(self.logits)
        return -tf.reduce_sum(tf.exp(log_p) * log_p, axis=[-2, -1])


class Gaussian(NamedTuple):
    """A normal `Distribution` with a diagonal covariance."""

    mean: Tensor
    """[..., D]"""
    log_std: Tensor
    """[..., D]: the log of the standard deviation."""

    def sample(self, noise: Any) -> Tensor:
        return self.mean + tf.exp(self.log_std) * noise.normal(self.mean.shape)

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, sample: Tensor) -> Tensor:
        z = (sample - self.mean) * tf.exp(-self.log_std)
        return -tf.reduce_sum(0.5 * tf.square(z) + self.log_std + _LOG_ROOT_TWO_PI, axis=-1)

    def entropy(self) -> Tensor:
        return tf.reduce_sum(self.log_std + 0.5 + _LOG_ROOT_TWO_PI, axis=-1)

    def kl_divergence(self, other: "Gaussian") -> Tensor:
        """`KL(self || other)` for each entry, [..., D]."""
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * tf.exp(-other.log_std)
        return 0.5 * (tf.math.expm1(2 * log_ratio) + tf.square(z)) - log_ratio


class Joint(NamedTuple):
    """A `Distribution` of independent parts. A sample is theirs end to end, as float32."""

    parts: Sequence[Distribution]
    sizes: Sequence[int]
    """The number of entries in each part's sample."""

    def sample(self, noise: Any) -> Tensor:
        return tf.concat([tf.cast(part.sample(noise), tf.float32) for part in self.parts], -1)

    def mode(self) -> Tensor:
        return tf.concat([tf.cast(part.mode(), tf.float32) for part in self.parts], -1)

    def log_prob(self, sample: Tensor) -> Tensor:
        pairs = zip(self.parts, tf.split(sample, list(self.sizes), -1), strict=True)
        return tf.add_n([part.log_prob(own) for part, own in pairs])

    def entropy(self) -> Tensor:
        return tf.add_n([part.entropy() for part in self.parts])


def squashed_sample(gaussian: Gaussian, noise: Any) -> tuple[Tensor, Tensor]:
    """The tanh of a sample, [..., D], and its log density, [...]. Gradients flow through both."""
    raw = gaussian.sample(noise)
    return tf.tanh(raw), squashed_log_prob(gaussian, raw)


def squashed_log_prob(gaussian: Gaussian, raw: Tensor) -> Tensor:
    """The log density, [...], of the tanh of a sample `raw`, [..., D]."""
    # This is log(1 - tanh(raw) ** 2), in a form that stays finite where the tanh saturates.
    log_slope = 2 * (math.log(2) - raw - tf.nn.softplus(-2 * raw))
    return gaussian.log_prob(raw) - tf.reduce_sum(log_slope, axis=-1)


def policy_gradient(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """The loss whose gradient is the score-function estimate. Both arguments have one shape."""
    require_same_shape(log_prob=log_prob, advantage=advantage)
    return -log_prob * tf.stop_gradient(advantage)


def clipped_surrogate(ratio: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """PPO's loss, which gains nothing by moving a probability ratio over `epsilon` from 1."""
    require_same_shape(ratio=ratio, advantage=advantage)
    advantage = tf.stop_gradient(advantage)
    clipped = tf.clip_by_value(ratio, 1 - epsilon, 1 + epsilon)
    return -tf.minimum(ratio * advantage, clipped * advantage)
