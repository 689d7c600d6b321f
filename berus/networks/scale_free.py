"""Layers that learn the same way whatever the scale of their inputs and targets."""

from collections.abc import Sequence

import numpy as np
import sonnet as snt
import tensorflow as tf

from berus.networks.q_network import dueling_values
from berus.networks.statistics import RunningMoments

_ADVANTAGE_GAIN = 2.0
"""The differences between actions learn this much faster than their mean."""
_MIN_SCALE = 1e-12


class MaxAbsLinear(snt.Module):
    """A linear layer, with no bias, that divides each input by its largest absolute value so far.

    The division is folded into the weights, so a sparse input stays sparse.

    Args:
        inputs: The size of an input.
        outputs: The size of an output.
        deviation: The standard deviation of the initial weights.
    """

    def __init__(self, inputs: int, outputs: int, deviation: float) -> None:
        super().__init__()
        self.weights = tf.Variable(tf.random.normal([inputs, outputs], 0, deviation), name="w")
        self.max_abs = tf.Variable(tf.zeros(inputs), trainable=False, name="max_abs")

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        return inputs @ (self.inverse_scale() * self.weights)

    def inverse_scale(self) -> tf.Tensor:
        """[inputs, 1]: `1 / max_abs`, or 0 for an input that has always been 0."""
        max_abs = tf.reshape(self.max_abs, [-1, 1])
        return tf.cast(max_abs > 0, tf.float32) / tf.maximum(max_abs, _MIN_SCALE)

    def update_scale(self, inputs: tf.Tensor) -> None:
        """Raises `max_abs` to cover a batch of inputs, [B, inputs]."""
        self.max_abs.assign(tf.maximum(self.max_abs, tf.reduce_max(tf.abs(inputs), axis=0)))


class FourierFeatureLayer(snt.Module):
    """A linear layer over the scaled inputs, their Fourier features and, optionally, their signs.

    The inputs are scaled to [-1, 1] by `linear`, a `MaxAbsLinear`. Their signs show a small value
    beside large ones. The Fourier features, `sin(frequency * scaled input)`, tell neighbouring
    values apart, which an MLP is slow to do (Tancik et al. 2020). They also make it easy to overfit
    noise, so their weights start at 0.
    """

    def __init__(
        self, inputs: int, outputs: int, *, signs: bool, frequencies: Sequence[float]
    ) -> None:
        super().__init__()
        self._frequencies = np.array(frequencies, np.float32)
        deviation = (inputs * (1 + signs)) ** -0.5
        self.linear = MaxAbsLinear(inputs, outputs, deviation)
        zeros = tf.zeros([inputs * len(frequencies), outputs])
        self.fourier_weights = tf.Variable(zeros, name="fourier_weights")
        self._signs = None
        if signs:
            self._signs = snt.Linear(outputs, False, snt.initializers.RandomNormal(0, deviation))
        self._bias = snt.Bias()

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        total = self.linear(inputs)
        if self._signs is not None:
            total += self._signs(tf.sign(inputs))
        if len(self._frequencies):
            rates = self.linear.inverse_scale() * self._frequencies  # [inputs, frequencies]
            angles = tf.reshape(inputs, [*inputs.shape, 1]) * rates
            total += tf.sin(tf.reshape(angles, [inputs.shape[0], -1])) @ self.fourier_weights
        return self._bias(total)


def normalized_relu(x: tf.Tensor) -> tf.Tensor:
    """RMS normalisation of each row and then a ReLU, so that no input can blow a value up."""
    # A product is quicker than a mean, both in XLA and in NumPy.
    mean_square = (x * x) @ np.full((x.shape[-1], 1), 1 / x.shape[-1], np.float32)
    return tf.nn.relu(x / tf.sqrt(mean_square + 1e-6))


class PopArtHead(snt.Module):
    """A dueling last layer, [B, F] to [B, A], that learns normalised targets.

    It keeps the running mean and standard deviation of its targets. When those change, it rescales
    its weights so that no prediction does (PopArt; van Hasselt et al. 2016). Predictions start at
    the mean of the first targets.

    Args:
        inputs: F.
        num_actions: A.
        decay: Each `adapt` multiplies the weight of earlier targets in the statistics by this.
        min_relative_scale: The scale is at least this fraction of the targets' mean, since they may
            all be equal.
    """

    def __init__(
        self, inputs: int, num_actions: int, decay: float, min_relative_scale: float
    ) -> None:
        super().__init__()
        self._min_relative_scale = min_relative_scale
        self.weights = tf.Variable(tf.zeros([inputs, 1 + num_actions]), name="w")
        self.biases = tf.Variable(tf.zeros([1, 1 + num_actions]), name="b")
        self._targets = RunningMoments(decay=decay)
        self._gains = np.array([1] + [_ADVANTAGE_GAIN] * num_actions, np.float32)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """The normalised outputs: `(prediction - mean) / scale`."""
        weights, biases = (dueling_values(self._gains * x) for x in (self.weights, self.biases))
        return features @ weights + biases

    def predict(self, features: tf.Tensor) -> tf.Tensor:
        """The outputs in the targets' own units, with no gradient."""
        return tf.stop_gradient(self(features) * self.scale() + self._mean())

    def scale(self) -> tf.Tensor:
        """The standard deviation of the targets, kept from 0."""
        epsilon = tf.square(self._min_relative_scale * self._targets.mean) + _MIN_SCALE**2
        return self._targets.deviation(epsilon)

    def normalize(self, targets: tf.Tensor) -> tf.Tensor:
        """From the targets' own units to those of a call's outputs, with no gradient."""
        return tf.stop_gradient((targets - self._mean()) / self.scale())

    def adapt(self, targets: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """Updates the statistics with the targets under `mask`, and returns all normalised."""
        old_mean, old_scale, started = self._mean(), self.scale(), self._targets.weight > 0
        self._targets.update(targets, mask)
        mean, scale = self._mean(), self.scale()
        shift = tf.one_hot(0, len(self._gains)) * tf.where(started, old_mean - mean, 0.0)
        self.weights.assign(self.weights * (old_scale / scale))
        self.biases.assign((self.biases * old_scale + shift) / scale)
        return self.normalize(targets)

    def _mean(self) -> tf.Tensor:
        return tf.cast(self._targets.mean, tf.float32)
