"""Statistics that live in variables, and so in checkpoints and saved policies."""

from collections.abc import Sequence
from typing import Any

import sonnet as snt
import tensorflow as tf

_PER_ENVIRONMENT = "per_environment"


class RunningMoments(snt.Module):
    """The running mean and variance of each element. They are 0 and 1 before the first update.

    With a `decay` below 1, each update multiplies the weight of all earlier values by it.
    """

    def __init__(
        self, shape: Sequence[int] = (), decay: float = 1.0, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self._decay = decay
        self.weight = tf.Variable(tf.zeros([], tf.float64), trainable=False)
        self.mean = tf.Variable(tf.zeros(shape, tf.float64), trainable=False)
        self.variance = tf.Variable(tf.ones(shape, tf.float64), trainable=False)

    def update(
        self, values: tf.Tensor, mask: tf.Tensor | None = None, *, decay: Any = None
    ) -> None:
        """Adds a batch of values to the statistics.

        Args:
            values: They may have any leading axes.
            mask: Over those axes. Values where it is False are left out.
            decay: Replaces the module's own `decay` in this update.
        """
        shape = self.mean.shape
        values = tf.reshape(tf.cast(values, tf.float64), [-1, *shape])
        real = tf.ones(values.shape[0], tf.bool) if mask is None else mask
        real = tf.reshape(real, [-1] + [1] * len(shape))
        count = tf.reduce_sum(tf.cast(real, tf.float64))

        def average(x: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(tf.where(real, x, 0), axis=0) / tf.maximum(count, 1)

        mean = average(values)
        variance = average(tf.square(values - mean))
        self.weight.assign((self._decay if decay is None else decay) * self.weight + count)
        share, shift = tf.math.divide_no_nan(count, self.weight), mean - self.mean
        self.variance.assign((1 - share) * (self.variance + share * shift**2) + share * variance)
        self.mean.assign_add(share * shift)

    def deviation(self, epsilon: float = 1e-8) -> tf.Tensor:
        """The standard deviation, kept from zero by adding `epsilon` to the variance."""
        return tf.cast(tf.sqrt(self.variance + epsilon), tf.float32)

    def standardize(
        self, values: tf.Tensor, epsilon: float = 1e-8, *, clip: float | None = None
    ) -> tf.Tensor:
        """Subtracts the mean, divides by the standard deviation, and clips to any `clip`."""
        z = (values - tf.cast(self.mean, tf.float32)) / self.deviation(epsilon)
        return z if clip is None else tf.clip_by_value(z, -clip, clip)


class PerEnvironment(snt.Module):
    """A variable, `value`, with one number for each of `count` environments.

    It starts at 0. It does so again if a checkpoint from a run with another `count` is restored.
    """

    def __init__(self, count: int) -> None:
        super().__init__()
        self.value = tf.Variable(tf.zeros(count), trainable=False, name=_PER_ENVIRONMENT)

    @staticmethod
    def owns(variable: Any) -> bool:
        """Whether `variable` is the `value` of such a module."""
        return bool(variable.name.endswith(f"/{_PER_ENVIRONMENT}:0"))
