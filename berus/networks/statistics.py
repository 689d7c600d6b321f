"""Statistics that live in variables, and so in checkpoints and saved policies."""

import contextlib
import contextvars
import math
from collections.abc import Iterator, Sequence
from typing import Any

import sonnet as snt
import tensorflow as tf

_PER_ENVIRONMENT = "per_environment"
_LARGEST = "largest_seen"
_IS_ACTING = contextvars.ContextVar("is_acting", default=False)
_BYTE = 255.0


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
        z = (tf.cast(values, tf.float32) - tf.cast(self.mean, tf.float32)) / self.deviation(epsilon)
        return z if clip is None else tf.clip_by_value(z, -clip, clip)


class SeenScale(snt.Module):
    """Scales a batch of arrays by the values seen so far, whatever their dtype and bounds.

    With m the largest magnitude, values are left alone if m is at most 1. Whole numbers are divided
    by `1 + (m - 1) * sqrt(size)`, which keeps the length of the whole array near 1 or below, but
    by no more than 255 or m. So pixels are divided by 255, and a grid of small codes by enough for
    Q-learning to stay stable. Fractions are left alone, except that those of an image are divided
    by m if none was negative.

    Like batch normalisation, it updates its statistics as it goes, except within `acting`.

    Args:
        channels: For images, [B, height, width, channels]. Each channel has a scale of its own.
        scale_free: Fractions are always divided by m, so that their units do not matter.
    """

    def __init__(self, channels: int | None = None, *, scale_free: bool = False) -> None:
        super().__init__()
        self._channels, self._scale_free = channels, scale_free
        self.largest = tf.Variable(tf.zeros([3, channels or 1]), trainable=False, name=_LARGEST)
        """The largest value, negated value and fractional part."""

    def __call__(self, batch: tf.Tensor) -> tf.Tensor:
        x = tf.cast(batch, tf.float32)
        values, size = tf.stop_gradient(x), math.prod(x.shape[1:])
        top = self._max(values)
        bottom = tf.zeros_like(top) if batch.dtype.is_unsigned else self._max(-values)
        is_float = batch.dtype.is_floating
        fraction = self._max(values - tf.floor(values)) if is_float else tf.zeros_like(top)
        own = tf.stack([top, bottom, fraction], axis=1)  # [B, 3, channels]
        if not _IS_ACTING.get():
            self.largest.assign(tf.maximum(self.largest, tf.reduce_max(own, axis=0)))
        top, bottom, fraction = tf.unstack(tf.maximum(own, self.largest), axis=1)
        most = tf.maximum(tf.maximum(top, bottom), 1.0)
        divisor = tf.minimum(1 + (most - 1) * math.sqrt(size), tf.maximum(most, _BYTE))
        if is_float and self._scale_free:
            divisor = tf.where(fraction > 0, tf.maximum(top, bottom), divisor)
        elif is_float:
            of_fractions = tf.where(bottom > 0, 1.0, most) if self._channels else 1.0
            divisor = tf.where(fraction > 0, of_fractions, divisor)
        if not self._channels:
            return x / tf.reshape(divisor, [-1] + [1] * (x.shape.rank - 1))
        # NumPy and XLA are both slow over a short last axis, so whole rows of pixels are divided.
        rows = tf.reshape(x, [-1, x.shape[1], x.shape[2] * self._channels])
        return tf.reshape(rows / tf.tile(divisor, [1, x.shape[2]])[:, None], [-1, *x.shape[1:]])

    @staticmethod
    def owns(variable: Any) -> bool:
        """Whether `variable` is the `largest` of such a module."""
        return bool(variable.name.endswith(f"/{_LARGEST}:0"))

    def _max(self, values: tf.Tensor) -> tf.Tensor:
        """[B, channels]"""
        if self._channels:
            return tf.reduce_max(tf.reduce_max(values, axis=1), axis=1)
        return tf.reduce_max(tf.reshape(values, [-1, math.prod(values.shape[1:])]), 1, True)


@contextlib.contextmanager
def acting() -> Iterator[None]:
    """Networks that are called in the block only read their statistics."""
    token = _IS_ACTING.set(True)
    try:
        yield
    finally:
        _IS_ACTING.reset(token)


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
