"""Layers that learn alike whatever the units of their inputs and targets."""

from collections.abc import Sequence

import numpy as np
import sonnet as snt
import tensorflow as tf

from berus.networks.q_network import dueling_values
from berus.networks.statistics import RunningMoments

_ADVANTAGE_GAIN = 2.0
"""The differences between actions learn this much faster than their mean."""
_LEAST_SCALE = 1e-12


class PeakLinear(snt.Module):
    """A linear map of inputs, each divided by the largest size that `track` has seen it take.

    The division is folded into the weights, so a sparse input stays sparse.
    """

    def __init__(self, inputs: int, outputs: int, deviation: float) -> None:
        super().__init__()
        self.weights = tf.Variable(tf.random.normal([inputs, outputs], 0, deviation), name="w")
        self.peaks = tf.Variable(tf.zeros(inputs), trainable=False, name="peaks")

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        return inputs @ (self.units() * self.weights)

    def units(self) -> tf.Tensor:
        """[inputs, 1]: one over each peak, or 0 for an input that has always been 0."""
        peaks = tf.reshape(self.peaks, [-1, 1])
        return tf.cast(peaks > 0, tf.float32) / tf.maximum(peaks, _LEAST_SCALE)

    def track(self, inputs: tf.Tensor) -> None:
        self.peaks.assign(tf.maximum(self.peaks, tf.reduce_max(tf.abs(inputs), axis=0)))


class ManyViews(snt.Module):
    """A first layer that reads each input as a share of its peak, by its sign, and as waves.

    The sign shows a small value beside large ones. The waves, `sin(frequency * share)`, tell
    neighbouring values apart, which an MLP is slow to do (Tancik et al. 2020). They also make
    noise easy to learn by heart, so their weights start at 0.
    """

    def __init__(
        self, inputs: int, outputs: int, *, signs: bool, frequencies: Sequence[float]
    ) -> None:
        super().__init__()
        self._frequencies = np.array(frequencies, np.float32)
        deviation = (inputs * (1 + signs)) ** -0.5
        self.shares = PeakLinear(inputs, outputs, deviation)
        self.waves = tf.Variable(tf.zeros([inputs * len(frequencies), outputs]), name="waves")
        self._signs = None
        if signs:
            self._signs = snt.Linear(outputs, False, snt.initializers.RandomNormal(0, deviation))
        self._bias = snt.Bias()

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        total = self.shares(inputs)
        if self._signs is not None:
            total += self._signs(tf.sign(inputs))
        if len(self._frequencies):
            rates = self.shares.units() * self._frequencies  # [inputs, frequencies]
            angles = tf.reshape(inputs, [*inputs.shape, 1]) * rates
            total += tf.sin(tf.reshape(angles, [inputs.shape[0], -1])) @ self.waves
        return self._bias(total)


def normalized_relu(x: tf.Tensor) -> tf.Tensor:
    """ReLU of each row over its root mean square, so that no input can blow a value up."""
    # A product is quicker than a mean, both in XLA and in NumPy.
    mean_square = (x * x) @ np.full((x.shape[-1], 1), 1 / x.shape[-1], np.float32)
    return tf.nn.relu(x / tf.sqrt(mean_square + 1e-6))


class PopArtHead(snt.Module):
    """A dueling last layer, [B, F] to [B, A], whose outputs are in deviations of its targets.

    When those statistics move, the weights move so that no prediction does (van Hasselt et al.
    2016). Predictions start at the mean of the first targets. Since targets may all be alike,
    the deviation is at least `least_share` of their mean.
    """

    def __init__(self, inputs: int, num_actions: int, decay: float, least_share: float) -> None:
        super().__init__()
        self._least_share = least_share
        self.weights = tf.Variable(tf.zeros([inputs, 1 + num_actions]), name="w")
        self.biases = tf.Variable(tf.zeros([1, 1 + num_actions]), name="b")
        self._targets = RunningMoments(decay=decay)
        self._gains = np.array([1] + [_ADVANTAGE_GAIN] * num_actions, np.float32)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """In deviations from the mean target."""
        weights, biases = (dueling_values(self._gains * x) for x in (self.weights, self.biases))
        return features @ weights + biases

    def predict(self, features: tf.Tensor) -> tf.Tensor:
        """In the targets' own units, and with no gradient."""
        return tf.stop_gradient(self(features) * self.scale() + self._mean())

    def scale(self) -> tf.Tensor:
        least = tf.square(self._least_share * self._targets.mean) + _LEAST_SCALE**2
        return self._targets.deviation(least)

    def adapt(self, targets: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """Takes in the targets where `mask` is True, and returns all in the new deviations."""
        old_mean, old_scale, begun = self._mean(), self.scale(), self._targets.weight > 0
        self._targets.update(targets, mask)
        mean, scale = self._mean(), self.scale()
        shift = tf.one_hot(0, len(self._gains)) * tf.where(begun, old_mean - mean, 0.0)
        self.weights.assign(self.weights * (old_scale / scale))
        self.biases.assign((self.biases * old_scale + shift) / scale)
        return tf.stop_gradient((targets - mean) / scale)

    def _mean(self) -> tf.Tensor:
        return tf.cast(self._targets.mean, tf.float32)
