"""Policy heads: from features to a distribution of actions, for each kind of action spec."""

import abc
import math
from typing import Any

import numpy as np
import sonnet as snt
import tensorflow as tf
import tree

from berus.errors import UsageError
from berus.layout import is_nest, unpacker
from berus.losses.policy import Categorical, Distribution, Gaussian, Joint
from berus.losses.value import mask_illegal
from berus.masks import choice_counts
from berus.readings import working_bounds
from berus.types import NestedSpec, NestedTensor

_INITIAL_GAIN = 0.01
"""Small initial weights make the first policy nearly the same in all states."""
_STRETCH = 3.0
"""An entry with no bounds is sinh(this * u) for u in [-1, 1]: fine near 0, and at most 10."""


class ActionHead(snt.Module):
    """A policy head. Calling it maps features, [B, F], to a distribution's parameters.

    A sample of the distribution is a flat vector, and takes no account of the spec's bounds.
    `action` converts it to what the environment expects.
    """

    sample_spec: Any
    """The shape and dtype of one sample."""
    parameter_shape: tuple[int, ...]
    """The shape of one distribution's parameters."""

    @abc.abstractmethod
    def __call__(self, features: tf.Tensor) -> tf.Tensor: ...

    @abc.abstractmethod
    def distribution(self, parameters: tf.Tensor, legal: tf.Tensor | None = None) -> Distribution:
        """The distribution with these parameters, which may have any leading axes.

        Parameters that are all 0 give a uniform or a standard normal one. `legal` has a flag for
        each choice of each discrete entry.
        """

    @abc.abstractmethod
    def action(self, sample: tf.Tensor) -> NestedTensor:
        """What the environment gets for a batch of samples."""

    def sample_of(self, action: NestedTensor) -> tf.Tensor:
        """The inverse of `action`, for learning from recorded actions."""
        raise NotImplementedError(f"{type(self).__name__} does not define sample_of().")

    @abc.abstractmethod
    def encode(self, sample: tf.Tensor) -> tf.Tensor:
        """A batch of samples as the input of a network, [B, features]."""


def action_head(spec: NestedSpec) -> ActionHead:
    """A `GaussianHead` for floats, a `CategoricalHead` for integers, or else a `NestedHead`."""
    if is_nest(spec):
        return NestedHead(spec)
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
        self.parameter_shape = self._valid.shape

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        return tf.reshape(self._layer(features), [-1, *self._valid.shape])

    def distribution(self, parameters: tf.Tensor, legal: tf.Tensor | None = None) -> Distribution:
        if not self._valid.all():
            parameters = mask_illegal(parameters, tf.constant(self._valid))
        if legal is not None:
            flags = self._by_entry(legal) if self._shape else legal[..., None, :]
            parameters = mask_illegal(parameters, flags)
        return Categorical(parameters)

    def action(self, sample: tf.Tensor) -> tf.Tensor:
        values = tf.cast(sample, tf.int64) + self._low if self._low.any() else sample
        return tf.reshape(values, [-1, *self._shape])

    def sample_of(self, action: tf.Tensor) -> tf.Tensor:
        values = tf.reshape(tf.cast(action, tf.int64), [-1, len(self._low)])
        return tf.cast(values - self._low, tf.int32)

    def encode(self, sample: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.one_hot(sample, self._valid.shape[1]), [-1, self._valid.size])

    def _by_entry(self, legal: tf.Tensor) -> tf.Tensor:
        """From a flat mask to [..., D, A]. An entry with no legal choice counts as having all."""
        _check_mask(legal, int(self._valid.sum()))
        positions = np.cumsum(self._valid).reshape(self._valid.shape) - 1
        flags = tf.gather(legal, positions, axis=legal.shape.rank - 1) & self._valid
        return flags | ~tf.reduce_any(flags, axis=-1, keepdims=True)


class ActionBox:
    """Converts between a spec's continuous actions and flat ones in [-1, 1], [B, size].

    An entry that lacks a bound, or has one that is as good as none, is centred on 0, or 1 within
    its only bound. It reaches 10 to either side if `squashed`, and is otherwise not rescaled.
    """

    def __init__(self, spec: Any, squashed: bool = True) -> None:
        self._shape, self.size = tuple(spec.shape), math.prod(spec.shape)
        self._low, self._high = (_flat(bound, spec, spec.dtype) for bound in working_bounds(spec))
        is_open = ~(np.isfinite(self._low) & np.isfinite(self._high))
        centre = np.minimum(np.maximum(self._low + 1, 0), self._high - 1)
        low, high = (
            np.where(is_open, centre - 1, self._low),
            np.where(is_open, centre + 1, self._high),
        )
        self._middle, self._radius = high / 2 + low / 2, high / 2 - low / 2
        self._stretched = is_open & squashed

    def action(self, unit: tf.Tensor) -> tf.Tensor:
        """Rescales from [-1, 1] to the spec's bounds, clips to them, and restores its shape."""
        if self._stretched.any():
            growth = tf.exp(_STRETCH * tf.clip_by_value(unit, -1.0, 1.0))
            unit = tf.where(self._stretched, (growth - 1 / growth) / 2, unit)
        values = self._middle + self._radius * tf.cast(unit, self._low.dtype)
        return tf.reshape(tf.clip_by_value(values, self._low, self._high), [-1, *self._shape])

    def unit(self, action: tf.Tensor) -> tf.Tensor:
        """The inverse of `action`. An entry whose bounds are equal becomes 0."""
        offset = tf.reshape(action, [-1, self.size]) - self._middle
        unit = tf.cast(tf.math.divide_no_nan(offset, self._radius), tf.float32)
        if self._stretched.any():
            unit = tf.where(self._stretched, tf.asinh(unit) / _STRETCH, unit)
        return unit


class GaussianHead(ActionHead):
    """A diagonal Gaussian, whose standard deviation is learned and is the same in all states.

    Its parameters, [B, 2, D], are the mean and the log standard deviation. Samples of -1 and 1 map
    to the spec's bounds, and any beyond them are clipped.
    """

    def __init__(self, spec: Any) -> None:
        super().__init__()
        self._box = ActionBox(spec, squashed=False)
        size = self._box.size
        self._layer = _policy_layer(size)
        self._log_std = tf.Variable(tf.zeros(size), name="log_std")
        self.sample_spec = tf.TensorSpec([size], tf.float32)
        self.parameter_shape = (2, size)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        mean = self._layer(features)
        return tf.stack([mean, tf.broadcast_to(self._log_std, mean.shape)], axis=1)

    def distribution(self, parameters: tf.Tensor, legal: tf.Tensor | None = None) -> Distribution:
        return Gaussian(parameters[..., 0, :], parameters[..., 1, :])

    def action(self, sample: tf.Tensor) -> tf.Tensor:
        return self._box.action(sample)

    def sample_of(self, action: tf.Tensor) -> tf.Tensor:
        return self._box.unit(action)

    def encode(self, sample: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(sample, -1, 1)


class NestedHead(ActionHead):
    """An independent head for each leaf of a nest of actions, discrete or continuous.

    Its parameters, [B, P], and its samples are those of the leaves, flattened and end to end.
    """

    def __init__(self, spec: NestedSpec) -> None:
        super().__init__()
        leaves = tree.flatten(spec)
        self._heads = [action_head(leaf) for leaf in leaves]
        self._unpack = unpacker(spec)
        self._flags = tuple(sum(choice_counts(leaf)) for leaf in leaves)
        self._widths = tuple(math.prod(head.parameter_shape) for head in self._heads)
        self._sizes = tuple(head.sample_spec.shape[0] for head in self._heads)
        self.sample_spec = tf.TensorSpec([sum(self._sizes)], tf.float32)
        self.parameter_shape = (sum(self._widths),)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        pairs = zip(self._heads, self._widths, strict=True)
        return tf.concat([tf.reshape(head(features), [-1, width]) for head, width in pairs], 1)

    def distribution(self, parameters: tf.Tensor, legal: tf.Tensor | None = None) -> Distribution:
        masks = [None] * len(self._heads)
        if legal is not None:
            _check_mask(legal, sum(self._flags))
            masks = tf.split(legal, list(self._flags), -1)
            masks = [own | ~tf.reduce_any(own, axis=-1, keepdims=True) for own in masks]
        pieces, leading = tf.split(parameters, list(self._widths), -1), parameters.shape[:-1]
        parts = [
            head.distribution(tf.reshape(own, [*leading, *head.parameter_shape]), mask)
            for head, own, mask in zip(self._heads, pieces, masks, strict=True)
        ]
        return Joint(parts, tuple(self._sizes))

    def action(self, sample: tf.Tensor) -> NestedTensor:
        return self._unpack([head.action(own) for head, own in self._split(sample)])

    def sample_of(self, action: NestedTensor) -> tf.Tensor:
        pairs = zip(self._heads, tree.flatten(action), strict=True)
        return tf.concat([tf.cast(head.sample_of(own), tf.float32) for head, own in pairs], 1)

    def encode(self, sample: tf.Tensor) -> tf.Tensor:
        return tf.concat([head.encode(own) for head, own in self._split(sample)], 1)

    def _split(self, sample: tf.Tensor) -> list[tuple[ActionHead, tf.Tensor]]:
        pairs = zip(self._heads, tf.split(sample, list(self._sizes), -1), strict=True)
        return [(head, tf.cast(own, head.sample_spec.dtype)) for head, own in pairs]


def _check_mask(legal: tf.Tensor, size: int) -> None:
    if legal.shape[-1] != size:
        raise UsageError(
            f"The observation's legal_actions has {legal.shape[-1]} entries, but the discrete "
            f"actions have {size} choices in all."
        )


def _flat(bound: Any, spec: Any, dtype: Any) -> Any:
    return np.broadcast_to(bound, spec.shape).astype(dtype).reshape(-1)


def _policy_layer(size: int) -> snt.Module:
    return snt.Linear(size, w_init=snt.initializers.Orthogonal(_INITIAL_GAIN))
