"""Encodes any observation as one vector of floats, and decodes such a vector."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sonnet as snt
import tensorflow as tf
import tree

from berus.errors import UsageError
from berus.layout import named_leaves
from berus.specs import Array
from berus.types import NestedSpec, NestedTensor

_LARGE_IMAGE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL_IMAGE = ((16, 3, 1),)
"""Channels, kernel size and stride of each layer: those of DQN on Atari, and on MinAtar."""


class ObservationEncoder(snt.Module):
    """Maps a batch of observations to [B, features], treating each leaf as its spec suggests.

    A `DiscreteArray` becomes one-hot. Bytes that span 0 to 255 are scaled to [0, 1]. An image,
    [height, width, channels] with sides of 8 or more, passes through convolutions. Anything else
    is flattened. The results are joined in dm-tree's order.
    """

    def __init__(self, spec: NestedSpec, name: str | None = None) -> None:
        super().__init__(name=name)
        self._specs = tuple(tree.flatten(spec))
        if not self._specs:
            raise UsageError("A network needs an input, but the observation is an empty nest.")
        for path, leaf in named_leaves(spec, "observation"):
            if np.dtype(leaf.dtype).kind not in "biuf":
                raise UsageError(
                    f"The default networks take numbers, but {path} has the dtype {leaf.dtype}. "
                    "Wrap the environment to encode it or to leave it out."
                )
        self._convolutions = [_convolutions(leaf.shape) for leaf in self._specs]

    def __call__(self, observation: NestedTensor) -> tf.Tensor:
        features = []
        leaves = tf.nest.flatten(observation)
        for leaf, spec, layers in zip(leaves, self._specs, self._convolutions, strict=True):
            x = _as_floats(leaf, spec)
            for layer in layers:
                x = tf.nn.relu(layer(x))
            features.append(tf.reshape(x, [-1, math.prod(x.shape[1:])]))
        return features[0] if len(features) == 1 else tf.concat(features, axis=1)


def make_mlp(spec: NestedSpec, sizes: Sequence[int]) -> snt.Module:
    """An encoder and an MLP with a linear last layer, from observations to [B, sizes[-1]]."""
    return snt.Sequential([ObservationEncoder(spec), snt.nets.MLP(sizes)])


def float_leaves(observation: NestedTensor, spec: NestedSpec) -> list[tf.Tensor]:
    """The leaves of a batch as float32: discrete ones one-hot, and bytes scaled to [0, 1]."""
    return list(map(_as_floats, tf.nest.flatten(observation), tree.flatten(spec)))


def float_specs(spec: NestedSpec) -> list[Array]:
    """The spec of what `float_leaves` gives."""
    return [
        Array([leaf.num_values] if hasattr(leaf, "num_values") else leaf.shape, np.float32)
        for leaf in tree.flatten(spec)
    ]


def flat_floats(observation: NestedTensor, spec: NestedSpec) -> tf.Tensor:
    """All of `float_leaves`, flattened and concatenated, [B, flat_size(spec)]."""
    return tf.concat([tf.reshape(x, [x.shape[0], -1]) for x in float_leaves(observation, spec)], 1)


def flat_size(spec: NestedSpec) -> int:
    """The width of what `flat_floats` gives for observations of that spec."""
    return sum(math.prod(leaf.shape) for leaf in float_specs(spec))


def from_flat(flat: tf.Tensor, spec: NestedSpec) -> NestedTensor:
    """The valid observations that are nearest to `flat`. It undoes `flat_floats`."""
    shapes = [leaf.shape for leaf in float_specs(spec)]
    pieces = tf.split(flat, [math.prod(shape) for shape in shapes], axis=1)
    leaves = [tf.reshape(x, [-1, *shape]) for x, shape in zip(pieces, shapes, strict=True)]

    def nearest(x: tf.Tensor, leaf: Any) -> tf.Tensor:
        if hasattr(leaf, "num_values"):
            return tf.cast(tf.argmax(x, axis=-1), leaf.dtype)
        least, most = (0, 255) if _is_bytes(leaf) else (-np.inf, np.inf)
        low = np.float32(getattr(leaf, "minimum", least))
        high = np.float32(getattr(leaf, "maximum", most))
        x = tf.minimum(tf.maximum(255 * x if _is_bytes(leaf) else x, low), high)
        if leaf.dtype == bool:
            return x > 0.5
        return tf.cast(x if np.dtype(leaf.dtype).kind == "f" else tf.round(x), leaf.dtype)

    return tree.unflatten_as(spec, list(map(nearest, leaves, tree.flatten(spec))))


def _is_bytes(spec: Any) -> bool:
    return bool(spec.dtype == np.uint8 and np.max(getattr(spec, "maximum", 255)) == 255)


def _as_floats(leaf: tf.Tensor, spec: Any) -> tf.Tensor:
    if hasattr(spec, "num_values"):
        return tf.one_hot(tf.cast(leaf, tf.int32), spec.num_values)
    x = tf.cast(leaf, tf.float32)
    return x / 255 if _is_bytes(spec) else x


def _convolutions(shape: tuple[int, ...]) -> list[snt.Module]:
    side = min(shape[:2]) if len(shape) == 3 else 0
    layers = _LARGE_IMAGE if side >= 36 else _SMALL_IMAGE if side >= 8 else ()
    return [snt.Conv2D(*layer, padding="VALID") for layer in layers]
