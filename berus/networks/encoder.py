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
from berus.masks import choice_counts
from berus.networks.statistics import SeenScale
from berus.readings import name_of, read_as, reading_of, spans_bytes, with_mark
from berus.specs import Array
from berus.types import NestedSpec, NestedTensor

_LARGE_IMAGE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL_IMAGE = ((16, 3, 1),)
"""Channels, kernel size and stride of each layer: those of DQN on Atari, and on MinAtar."""
_LARGE_SIDE = 36
_POOLED_IMAGE = ((64, 3, 1),)


class ObservationEncoder(snt.Module):
    """Maps a batch of observations to [B, features], treating each leaf by its reading.

    Discrete leaves become one-hot. Images, in any layout, are scaled and pass through convolutions.
    Anything else is flattened. The results are joined in dm-tree's order. See `berus.readings`.

    With `pooled`, an image under 36 pixels a side gives only the maximum of each of 64 filters.
    What is learned in one place then holds in all, but nothing says where a pattern was.
    `scale_free` is as for `SeenScale`.
    """

    def __init__(
        self,
        spec: NestedSpec,
        name: str | None = None,
        *,
        pooled: bool = False,
        scale_free: bool = False,
    ) -> None:
        super().__init__(name=name)
        self._specs = input_leaves(spec)
        small = _POOLED_IMAGE if pooled else _SMALL_IMAGE
        self._convolutions = [_convolutions(leaf, small) for leaf in self._specs]
        self._pooled = pooled
        self._scales = [_scale(leaf, scale_free) for leaf in self._specs]

    def __call__(self, observation: NestedTensor) -> tf.Tensor:
        features = []
        for x, layers in zip(self.scaled(observation), self._convolutions, strict=True):
            for layer in layers:
                x = tf.nn.relu(layer(x))
            if self._pooled and len(layers) == len(_POOLED_IMAGE):
                x = tf.reduce_max(x, axis=[1, 2])
            features.append(tf.reshape(x, [-1, math.prod(x.shape[1:])]))
        return features[0] if len(features) == 1 else tf.concat(features, axis=1)

    def scaled(self, observation: NestedTensor) -> list[tf.Tensor]:
        """The leaves as the first layers get them: floats, and images with their channels last."""
        results, leaves = [], map(tf.convert_to_tensor, tf.nest.flatten(observation))
        for leaf, spec, scale in zip(leaves, self._specs, self._scales, strict=True):
            x, is_bytes = channels_last(leaf, spec), reading_of(spec).scale == "bytes"
            results.append(_as_floats(x, spec, is_bytes) if scale is None else scale(x))
        return results


def input_leaves(spec: NestedSpec) -> tuple[Any, ...]:
    """The leaves of an observation's spec. A `UsageError` says if a network cannot read them."""
    if not (leaves := tuple(tree.flatten(spec))):
        raise UsageError("A network needs an input, but the observation is an empty nest.")
    for path, leaf in named_leaves(spec, "observation"):
        if np.dtype(leaf.dtype).kind not in "biuf":
            raise UsageError(
                f"The default networks take numbers, but {path} has the dtype {leaf.dtype}. "
                "Wrap the environment to encode it or to leave it out."
            )
    return leaves


def make_mlp(spec: NestedSpec, sizes: Sequence[int]) -> snt.Module:
    """An encoder and an MLP with a linear last layer, from observations to [B, sizes[-1]]."""
    return snt.Sequential([ObservationEncoder(spec), snt.nets.MLP(sizes)])


def channels_last(batch: tf.Tensor, spec: Any) -> tf.Tensor:
    """A batch of images of that spec as [B, height, width, channels]; any other batch as it is."""
    layout = reading_of(spec).layout
    if layout in (None, "HWC"):
        return batch
    row = 1 + str(layout).index("H")
    if row > 1:
        others = [axis for axis in range(1, batch.shape.rank) if axis not in (row, row + 1)]
        batch = tf.transpose(batch, [0, row, row + 1, *others])
    return tf.reshape(batch, [-1, *batch.shape[1:3], math.prod(batch.shape[3:])])


def float_leaves(observation: NestedTensor, spec: NestedSpec) -> list[tf.Tensor]:
    """The leaves of a batch as float32: discrete ones one-hot, and bytes scaled to [0, 1]."""
    pairs = zip(tf.nest.flatten(observation), tree.flatten(spec), strict=True)
    return [_as_floats(x, leaf, spans_bytes(leaf)) for x, leaf in pairs]


def float_specs(spec: NestedSpec) -> list[Array]:
    """The spec of what `float_leaves` gives."""
    return [
        read_as(Array([sum(choice_counts(leaf))], np.float32), "numbers")
        if reading_of(leaf).one_hot
        else with_mark(Array(leaf.shape, np.float32), name_of(leaf))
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
        if reading_of(leaf).one_hot:
            entries = [tf.argmax(part, axis=1) for part in tf.split(x, choice_counts(leaf), 1)]
            chosen = tf.reshape(tf.stack(entries, axis=1), [-1, *leaf.shape])
            return tf.cast(chosen + leaf.minimum.astype(np.int64), leaf.dtype)
        least, most = (0, 255) if spans_bytes(leaf) else (-np.inf, np.inf)
        low = np.float32(getattr(leaf, "minimum", least))
        high = np.float32(getattr(leaf, "maximum", most))
        x = tf.minimum(tf.maximum(255 * x if spans_bytes(leaf) else x, low), high)
        if leaf.dtype == bool:
            return x > 0.5
        return tf.cast(x if np.dtype(leaf.dtype).kind == "f" else tf.round(x), leaf.dtype)

    return tree.unflatten_as(spec, list(map(nearest, leaves, tree.flatten(spec))))


def _as_floats(leaf: tf.Tensor, spec: Any, is_bytes: bool) -> tf.Tensor:
    if hasattr(spec, "num_values"):
        return tf.one_hot(tf.cast(leaf, tf.int32), spec.num_values)
    if reading_of(spec).one_hot:
        return _one_hot_entries(leaf, spec)
    x = tf.cast(leaf, tf.float32)
    return x / 255 if is_bytes else x


def _one_hot_entries(leaf: tf.Tensor, spec: Any) -> tf.Tensor:
    """The one-hot vectors of all entries, end to end: [..., *spec.shape] to [..., choices]."""
    counts = choice_counts(spec)
    lows = np.broadcast_to(spec.minimum, spec.shape).astype(np.int64).ravel()
    choices = np.concatenate([low + np.arange(n) for low, n in zip(lows, counts, strict=True)])
    leading = leaf.shape[: leaf.shape.rank - len(spec.shape)]
    entries = tf.reshape(tf.cast(leaf, tf.int64), [-1, *leading[1:], len(counts)])
    repeated = tf.gather(entries, np.repeat(np.arange(len(counts)), counts), axis=len(leading))
    return tf.cast(repeated == choices, tf.float32)


def _scale(spec: Any, scale_free: bool) -> SeenScale | None:
    _, layout, scale, _ = reading_of(spec)
    if scale != "seen":
        return None
    if layout is None:
        return SeenScale()
    channels = math.prod(n for n, axis in zip(spec.shape, layout, strict=True) if axis == "C")
    return SeenScale(channels, scale_free=scale_free)


def _convolutions(spec: Any, small: Sequence[Sequence[int]]) -> list[snt.Module]:
    if (layout := reading_of(spec).layout) is None:
        return []
    side = min(spec.shape[layout.index(axis)] for axis in "HW")
    layers = _LARGE_IMAGE if side >= _LARGE_SIDE else small
    return [snt.Conv2D(*layer, padding="VALID") for layer in layers]
