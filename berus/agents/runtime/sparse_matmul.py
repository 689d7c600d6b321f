"""Makes the first layer of any network gather rows of its weights when its input is sparse.

A loss is traced on ordinary dense tensors. Its matrix products with them are then swapped for
gathers, and those of its gradient for scatters.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from berus.agents.policy import Tensor
from berus.agents.runtime.rewiring import can_rewire, replace_tensor
from berus.replay.sparse import SparseArray

_KEEP_ORDER = frozenset({"Cast", "ExpandDims", "Identity", "Reshape", "Squeeze", "StopGradient"})
_TRANSPOSES = {"MatMul": ("transpose_a", "transpose_b"), "BatchMatMulV2": ("adj_x", "adj_y")}


def flatten(leaves: Sequence[Any]) -> tuple[list[Any], list[tuple[int, ...] | None]]:
    """Plain arrays, two for each `SparseArray`, and each leaf's `row_shape` or None."""
    parts = [[x.indices, x.values] if isinstance(x, SparseArray) else [x] for x in leaves]
    return list(itertools.chain(*parts)), [getattr(leaf, "row_shape", None) for leaf in leaves]


@contextlib.contextmanager
def as_dense(tensors: Sequence[Tensor], row_shapes: Sequence[Any]) -> Iterator[list[Tensor]]:
    """From what `flatten` gave, the leaves to trace on. They are rewired after the block."""
    parts = iter(tensors)
    leaves = [
        next(parts) if shape is None else SparseArray(next(parts), next(parts), shape)
        for shape in row_shapes
    ]
    dense = [_dense(leaf) if isinstance(leaf, SparseArray) else leaf for leaf in leaves]
    yield dense
    for tensor, leaf in zip(dense, leaves, strict=True):
        if isinstance(leaf, SparseArray) and can_rewire(tensor.op):
            _rewire(tensor, leaf)


def _dense(entries: SparseArray) -> Tensor:
    size, (indices, values) = math.prod(entries.row_shape), _as_rows(entries)
    if values.dtype == tf.bool:
        values = tf.cast(values, tf.int32)
    segments = indices + size * tf.range(indices.shape[0])[:, None]
    flat = tf.math.unsorted_segment_sum(values, segments, size * indices.shape[0])
    shape = [*entries.indices.shape[:-1], *entries.row_shape]
    return tf.reshape(tf.cast(flat, entries.values.dtype), shape)


def _rewire(dense: Tensor, entries: SparseArray) -> None:
    size, (indices, values) = math.prod(entries.row_shape), _as_rows(entries)
    for product, own in list(_products(dense, values)):
        rows, other = product.inputs
        swap_rows, swap_other = map(product.get_attr, _TRANSPOSES[product.type])
        fits = rows.shape[-2:] == [indices.shape[0], size] and other.shape.is_fully_defined()
        if not fits or swap_other:
            continue
        old = product.outputs[0]
        new = _scattered(indices, own, other, size) if swap_rows else _gathered(indices, own, other)
        replace_tensor(old, tf.reshape(new, old.shape))


def _as_rows(entries: SparseArray) -> tuple[Tensor, Tensor]:
    shape = [-1, entries.indices.shape[-1]]
    return tf.reshape(entries.indices, shape), tf.reshape(entries.values, shape)


def _products(tensor: Tensor, values: Tensor) -> Iterator[tuple[Any, Tensor]]:
    """Each product whose first factor is `tensor` reshaped, cast or as signs, and `values` so."""
    for op in dict.fromkeys(tensor.consumers()):
        if op.inputs[0] is not tensor:
            continue
        if op.type in _TRANSPOSES:
            yield op, values
        elif op.type in _KEEP_ORDER:
            yield from _products(op.outputs[0], tf.cast(values, op.outputs[0].dtype))
        elif op.type == "Sign":
            yield from _products(op.outputs[0], tf.sign(values))


def _gathered(indices: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    """`rows @ weights`, from [R, W] and [..., size, H] to [..., R, H]."""
    pairs = zip(tf.unstack(indices, axis=1), tf.unstack(values, axis=1), strict=True)
    return tf.add_n([tf.gather(weights, at, axis=-2) * value[:, None] for at, value in pairs])


def _scattered(indices: Tensor, values: Tensor, gradient: Tensor, size: int) -> Tensor:
    """`rows.T @ gradient`, from [R, W] and [..., R, H] to [prod(...) * size, H]."""
    gradient = tf.reshape(gradient, [-1, gradient.shape[-2], 1, gradient.shape[-1]])
    segments = indices + size * tf.range(gradient.shape[0])[:, None, None]
    total = size * gradient.shape[0]
    return tf.math.unsorted_segment_sum(gradient * values[..., None], segments, total)
