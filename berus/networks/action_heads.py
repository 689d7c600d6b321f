"""Policy heads: from features to a distribution of actions, for each kind of action spec."""

import abc
import math
from typing import Any

import numpy as np
import sonnet as snt
import tensorflow as tf

from berus.losses.policy import Categorical, Distribution, Gaussian
from berus.losses.value import mask_illegal

_INITIAL_GAIN = 0.01
"""Small initial weights make the first policy nearly the same in all states."""


class ActionHead(snt.Module):
    """A policy head. Calling it maps features, [B, F], to a distribution's parameters.

    A sample of the distribution is a flat vector, and takes no account of the spec's bounds.
    `action` converts it to what the environment expects.
    """

    sample_spec: Any
    """The shape and dtype of one sample."""

    @abc.abstractmethod
    def __call__(self, features: tf.Tensor) -> tf.Tensor: ...

    @abc.abstractmethod
    def distribution(self, parameters: tf.Tensor, legal: tf.Tensor | None = None) -> Distribution:
        """The distribution with these parameters, which may have any leading axes.

        Parameters that are all 0 give a uniform or a standard normal one. `legal` masks the choices
        of a single discrete action.
        """

    @abc.abstractmethod
    def action(self, sample: tf.Tensor) -> tf.Tensor:
        """What the environment gets for a batch of samples."""

    @abc.abstractmethod
    def encode(self, sample: tf.Tensor) -> tf.Tensor:
        """A batch of samples as the input of a network, [B, features]."""


def action_head(spec: Any) -> ActionHead:
    """A `GaussianHead` for a bounded array of floats, and a `CategoricalHead` for integers."""
    return GaussianHead(spec) if np.dtype(spec.dtype).kind == "f" else CategoricalHead(spec)


class CategoricalHead(ActionHead):
    """An independent categorical distribution for each of the D entries of an integer action.

    Its parameters are logits, [B, D, A]. An entry with fewer than A choices has the rest masked.
    """

    def __init__(self, spec: Any) -> None:
        super().__init__()
        self._shape = tuple(spec.shape)
        self._low, high = (_flat(bound, spec, np.int64) for bound in (spec.minimum, spec.maximum))
        counts = high - self._low + 1
        self._valid = np.arange(counts.max()) < counts[:, None]
        self._layer = _policy_layer(self._valid.size)
        self.sample_spec = tf.TensorSpec([len(counts)], tf.int32)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        return tf.reshape(self._layer(features), [-1, *self._valid.shape])

    def distribution(self, parameters: tf.Tensor, legal: tf.Tensor | None = None) -> Distribution:
        if not self._valid.all():
            parameters = mask_illegal(parameters, tf.constant(self._valid))
        if legal is not None and not self._shape:
            parameters = mask_illegal(parameters, legal[..., None, :])
        return Categorical(parameters)

    def action(self, sample: tf.Tensor) -> tf.Tensor:
        values = tf.cast(sample, tf.int64) + self._low if self._low.any() else sample
        return tf.reshape(values, [-1, *self._shape])

    def encode(self, sample: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.one_hot(sample, self._valid.shape[1]), [-1, self._valid.size])


class ActionBox:
    """Converts between a spec's continuous actions and flat ones in [-1, 1], [B, size]."""

    def __init__(self, spec: Any) -> None:
        self._shape, self.size = tuple(spec.shape), math.prod(spec.shape)
        self._low, self._high = (_flat(b, spec, spec.dtype) for b in (spec.minimum, spec.maximum))
        self._middle, self._radius = self._high / 2 + self._low / 2, self._high / 2 - self._low / 2

    def action(self, unit: tf.Tensor) -> tf.Tensor:
        """Rescales from [-1, 1] to the spec's bounds, clips to them, and restores its shape."""
        values = self._middle + self._radius * tf.cast(unit, self._low.dtype)
        return tf.reshape(tf.clip_by_value(values, self._low, self._high), [-1, *self._shape])

    def unit(self, action: tf.Tensor) -> tf.Tensor:
        """The inverse of `action`. An entry whose bounds are equal becomes 0."""
        offset = tf.reshape(action, [-1, self.size]) - self._middle
        return tf.cast(tf.math.divide_no_nan(offset, self._radius), tf.float32)


class GaussianHead(ActionHead):
    """A diagonal Gaussian, whose standard deviation is learned and is the same in all states.

    Its parameters, [B, 2, D], are the mean and the log standard deviation. Samples of -1 and 1 map
    to the spec's bounds, and any beyond them are clipped.
    """

    def __init__(self, spec: Any) -> None:
        super().__init__()
        self._box = ActionBox(spec)
        size = self._box.size
        self._layer = _policy_layer(size)
        self._log_std = tf.Variable(tf.zeros(size), name="log_std")
        self.sample_spec = tf.TensorSpec([size], tf.float32)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        mean = self._layer(features)
        return tf.stack([mean, tf.broadcast_to(self._log_std, mean.shape)], axis=1)

    def distribution(self, parameters: tf.Tensor, legal: tf.Tensor | None = None) -> Distribution:
        return Gaussian(parameters[..., 0, :], parameters[..., 1, :])

    def action(self, sample: tf.Tensor) -> tf.Tensor:
        return self._box.action(sample)

    def encode(self, sample: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(sample, -1, 1)


def _flat(bound: Any, spec: Any, dtype: Any) -> Any:
    return np.broadcast_to(bound, spec.shape).astype(dtype).reshape(-1)


def _policy_layer(size: int) -> snt.Module:
    return snt.Linear(size, w_init=snt.initializers.Orthogonal(_INITIAL_GAIN))
