"""From any observation to one vector of floats."""

import math
from typing import Any

import numpy as np
import sonnet as snt
import tensorflow as tf
import tree

from berus._errors import UsageError
from berus._layout import named_leaves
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


def _as_floats(leaf: tf.Tensor, spec: Any) -> tf.Tensor:
    if hasattr(spec, "num_values"):
        return tf.one_hot(tf.cast(leaf, tf.int32), spec.num_values)
    x = tf.cast(leaf, tf.float32)
    is_bytes = spec.dtype == np.uint8 and np.max(getattr(spec, "maximum", 255)) == 255
    return x / 255 if is_bytes else x


def _convolutions(shape: tuple[int, ...]) -> list[snt.Module]:
    side = min(shape[:2]) if len(shape) == 3 else 0
    layers = _LARGE_IMAGE if side >= 36 else _SMALL_IMAGE if side >= 8 else ()
    return [snt.Conv2D(*layer, padding="VALID") for layer in layers]
