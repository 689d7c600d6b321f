"""Makes a network indifferent to the units of its inputs, and to how they are mixed."""

import math
from collections.abc import Iterator, Sequence

import sonnet as snt
import tensorflow as tf
import tree

from berus.readings import reading_of
from berus.types import NestedSpec, NestedTensor

_RIDGE = 0.01
"""Added to each eigenvalue of the correlations, so that no direction grows more than tenfold."""
_ITERATIONS = 14
_TINY = 1e-18
_LARGEST, _CUT = 100.0, 10.0


class Whitener(snt.Module):
    """Gives each of its inputs, [B, size], a mean of 0 and a variance of 1.

    Values are cut at 100 deviations. So an input that has never varied is 0, and stands out once it
    does. The nth batch has the weight n in the statistics, so they settle but forget the start.

    Args:
        size: The number of inputs.
        decorrelate: Also removes their correlations (ZCA), as of the latest `refresh`. That takes
            time in the cube of `size`.
    """

    def __init__(self, size: int, *, decorrelate: bool = False) -> None:
        super().__init__()
        self.decorrelates = decorrelate
        self.batches = tf.Variable(0.0, trainable=False)
        self.mean = tf.Variable(tf.zeros([1, size]), trainable=False)
        self.variance = tf.Variable(tf.zeros([1, size]), trainable=False)
        if decorrelate:
            self.covariance = tf.Variable(tf.zeros([size, size]), trainable=False)
            self.inverse_root = tf.Variable(tf.eye(size), trainable=False)

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        standardized = self.standardize(inputs)
        return standardized @ self.inverse_root if self.decorrelates else standardized

    def standardize(self, inputs: tf.Tensor) -> tf.Tensor:
        """Scales each input on its own, and leaves the correlations."""
        scaled = (inputs - self.mean) * (1 / tf.maximum(tf.sqrt(self.variance), _TINY))
        return tf.minimum(tf.maximum(scaled, -_LARGEST), _LARGEST)

    def rank(self) -> tf.Tensor:
        """How many inputs have varied. It is the mean squared length of a standardised row."""
        return tf.reduce_sum(tf.sign(self.variance))

    def update(self, inputs: tf.Tensor) -> None:
        """Adds a batch to the statistics."""
        # Measured from a real row, a constant input differs by exactly 0, whatever its size.
        self.mean.assign(tf.where(self.batches > 0, self.mean, inputs[:1]))
        share = 2 / (1 + self.batches.assign_add(1.0))
        average = tf.fill([1, inputs.shape[0]], share / inputs.shape[0])
        errors = inputs - self.mean
        shift = average @ errors
        self.mean.assign_add(shift)
        variance = (1 - share) * self.variance + average @ tf.square(errors) - tf.square(shift)
        self.variance.assign(tf.maximum(variance, 0.0))
        if self.decorrelates:
            products = tf.transpose(errors) * average @ errors - tf.transpose(shift) * shift
            self.covariance.assign((1 - share) * self.covariance + products)

    def refresh(self) -> None:
        """Computes the correlations' inverse square root, by Newton-Schulz iteration."""
        if not self.decorrelates:
            return
        scale = tf.math.divide_no_nan(1.0, tf.sqrt(self.variance))
        identity = tf.eye(self.mean.shape[1])
        correlations = tf.transpose(scale) * self.covariance * scale
        correlations = correlations * (1 - identity) + (1 + _RIDGE) * identity
        norm = tf.norm(correlations)

        def iterate(root: tf.Tensor, inverse: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            step = 1.5 * identity - 0.5 * inverse @ root
            return root @ step, step @ inverse

        start = correlations / norm, identity
        _, inverse = tf.while_loop(lambda *_: True, iterate, start, maximum_iterations=_ITERATIONS)
        self.inverse_root.assign(inverse * tf.math.rsqrt(norm))


class Standardizer(snt.Module):
    """Maps a batch of observations to one in which each float has a mean of 0 and a variance of 1.

    Values are cut at 10 deviations, and one that has never varied is always 0. Images, integers and
    flags stay as they are, for `ObservationEncoder` to read.
    """

    def __init__(self, spec: NestedSpec) -> None:
        super().__init__()
        self._whiteners = {
            str(position): Whitener(math.prod(leaf.shape))
            for position, leaf in enumerate(tree.flatten(spec))
            if leaf.dtype.kind == "f" and reading_of(leaf).layout is None
        }

    def __call__(self, observation: NestedTensor) -> NestedTensor:
        leaves = tree.flatten(observation)
        for position, whitener, rows in self._floats(leaves):
            scaled = tf.clip_by_value(whitener(rows), -_CUT, _CUT) * tf.sign(whitener.variance)
            leaves[position] = tf.reshape(scaled, leaves[position].shape)
        return tree.unflatten_as(observation, leaves)

    def update(self, observation: NestedTensor) -> None:
        """Adds a batch to the statistics."""
        for _, whitener, rows in self._floats(tree.flatten(observation)):
            whitener.update(rows)

    def _floats(self, leaves: Sequence[tf.Tensor]) -> Iterator[tuple[int, Whitener, tf.Tensor]]:
        for key, whitener in self._whiteners.items():
            leaf = tf.cast(leaves[int(key)], tf.float32)
            yield int(key), whitener, tf.reshape(leaf, [leaf.shape[0], -1])
