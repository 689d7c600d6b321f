"""Turns any observation into numbers that do not depend on its units."""

import math
from typing import Any, NamedTuple

import numpy as np
import sonnet as snt
import tensorflow as tf
import tree

from berus.agents.definition import Tensor
from berus.networks import Whitener, channels_last, flat_size, float_leaves, input_leaves
from berus.readings import reading_of
from berus.types import NestedSpec, NestedTensor

__all__ = ["InputReader", "Inputs"]

_MOST_DECORRELATED = 160
_MOST_FOURIER = 64
_MOST_RANKED = 1_024
_FREQUENCIES = (2.5, 5.0, 10.0)
"""In radians for each standard deviation."""
_REFERENCES = 4
_THUMBNAIL_SIDE = 12


class Inputs(NamedTuple):
    """What is read from a batch of observations."""

    vector: Tensor
    """[B, V]: all fields but the images, whitened."""
    detail: Tensor
    """[B, D]: features that tell close values of those fields apart."""
    images: list[Tensor]
    """The images, as they came."""
    thumbnails: Tensor
    """[B, P]: a small, standardised copy of each image."""
    summary: Tensor
    """[B, V + P]: `vector` and `thumbnails`. Memory and novelty read it."""


class InputReader(snt.Module):
    """Holds the statistics by which observations become `Inputs`. Nothing in it is trained.

    An MLP is slow to tell close values apart, so it also gets `detail`. Up to 64 inputs get their
    sines at three frequencies (Tancik et al. 2020). Up to 1,024 get their ranks among the values in
    four early observations, which no change of scale alters, even a logarithmic one.

    Attributes:
        image_specs: The specs of the fields that are images.
        vector_size: V, the width of `Inputs.vector`. Likewise `detail_size` and `summary_size`.
        has_ranks: Whether the detail is ranks.
    """

    def __init__(self, spec: NestedSpec, *, decorrelate: bool, detail: bool) -> None:
        super().__init__()
        self._specs = input_leaves(spec)
        self.image_specs = tuple(filter(_is_image, self._specs))
        self.vector_size = size = flat_size([leaf for leaf in self._specs if not _is_image(leaf)])
        pixels = sum(math.prod(_thumbnail_shape(leaf)) for leaf in self.image_specs)
        self.summary_size = size + pixels
        self._vector = Whitener(size, decorrelate=decorrelate and 1 < size <= _MOST_DECORRELATED)
        self._pixels = Whitener(pixels)
        has_sines = detail and size <= _MOST_FOURIER
        self.has_ranks = detail and _MOST_FOURIER < size <= _MOST_RANKED
        self.detail_size = size * (len(_FREQUENCIES) if has_sines else self.has_ranks)
        if self.has_ranks:
            self._references = tf.Variable(tf.zeros([_REFERENCES, size]), trainable=False)

    def __call__(self, observation: NestedTensor, *, learn: bool = False) -> Inputs:
        """With `learn`, the batch is first added to the statistics."""
        leaves = tree.flatten(observation)
        fields, thumbnails, images = [], [], []
        for leaf, x, spec in zip(
            leaves, float_leaves(leaves, self._specs), self._specs, strict=True
        ):
            if _is_image(spec):
                images.append(leaf)
                thumbnails.append(_thumbnail(x, spec))
            else:
                fields.append(x)
        raw, pixels = (_joined(part, leaves[0].shape[0]) for part in (fields, thumbnails))
        if learn:
            self._update(raw, pixels)
        vector, pixels = self._vector(raw), self._pixels(pixels)
        summary = tf.concat([vector, pixels], axis=1) if images else vector
        return Inputs(vector, self._detail(raw), images, pixels, summary)

    def inverse_length(self) -> Tensor:
        """One over the typical length of a row of `summary`."""
        return tf.math.rsqrt(tf.maximum(self._vector.rank() + self._pixels.rank(), 1.0))

    def has_varied(self) -> Tensor:
        """1 once the statistics have any spread by which to scale, and 0 before."""
        return tf.minimum(self._vector.rank() + self._pixels.rank(), 1.0)

    def refresh(self) -> None:
        """Takes up the latest correlations, which is too slow to do for each batch."""
        self._vector.refresh()

    def _update(self, raw: Tensor, pixels: Tensor) -> None:
        if self.has_ranks:
            rows = tf.gather(raw, np.linspace(0, raw.shape[0] - 1, _REFERENCES, dtype=int))
            self._references.assign(tf.where(self._vector.batches > 0, self._references, rows))
        for whitener, values in (self._vector, raw), (self._pixels, pixels):
            if values.shape[1]:
                whitener.update(values)

    def _detail(self, raw: Tensor) -> Tensor:
        if self.has_ranks:
            signs = [tf.sign(raw - reference) for reference in tf.unstack(self._references)]
            return tf.add_n(signs) / _REFERENCES
        if not self.detail_size:
            return raw[:, :0]
        copies = tf.concat([self._vector.standardize(raw)] * len(_FREQUENCIES), axis=1)
        return tf.sin(copies * np.repeat(np.array(_FREQUENCIES, np.float32), self.vector_size))


def _is_image(spec: Any) -> bool:
    return reading_of(spec).layout is not None


def _joined(parts: list[Tensor], rows: int) -> Tensor:
    flat = [x if x.shape.rank == 2 else tf.reshape(x, [rows, -1]) for x in parts]
    return flat[0] if len(flat) == 1 else tf.concat([tf.zeros([rows, 0]), *flat], axis=1)


def _thumbnail(images: Tensor, spec: Any) -> Tensor:
    """The means over squares of pixels, which leave at least 12 on each side."""
    images = channels_last(images, spec)
    window = [max(side // _THUMBNAIL_SIDE, 1) for side in images.shape[1:3]]
    return images if window == [1, 1] else tf.nn.avg_pool2d(images, window, window, "VALID")


def _thumbnail_shape(spec: Any) -> Any:
    return _thumbnail(tf.zeros([1, *spec.shape]), spec).shape
