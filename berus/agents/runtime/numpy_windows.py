"""Padding, and the ops that slide a window over a batch of images, [B, H, W, C], in NumPy."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


class Sliding(NamedTuple):
    strides: tuple[int, int]
    same: bool
    """Whether the padding is TensorFlow's SAME, and not VALID."""


def pad(x: Any, margins: Sequence[Sequence[int]], value: Any = 0) -> Any:
    """As `np.pad` with a constant, in a fraction of its time."""
    sides = list(zip(x.shape, margins, strict=True))
    padded = np.full([before + size + after for size, (before, after) in sides], value, x.dtype)
    padded[tuple(slice(before, before + size) for size, (before, _) in sides)] = x
    return padded


def convolve(sliding: Sliding, x: Any, kernel: Any) -> Any:
    patches = _patches(x, kernel.shape[:2], sliding, 0)
    matrix = kernel.reshape(-1, kernel.shape[-1])
    return np.dot(patches.reshape(-1, len(matrix)), matrix).reshape(*patches.shape[:3], -1)


def max_pool(sliding: Sliding, window: tuple[int, int], x: Any) -> Any:
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return functools.reduce(np.maximum, _shifts(x, window, sliding, lowest))


def average_pool(sliding: Sliding, window: tuple[int, int], x: Any) -> Any:
    """Padding counts neither in the sum nor in its divisor."""
    inside = np.ones((1, *x.shape[1:3], 1), x.dtype)
    total, count = (functools.reduce(np.add, _shifts(y, window, sliding, 0)) for y in (x, inside))
    return total / count


def _shifts(x: Any, window: tuple[int, int], sliding: Sliding, fill: Any) -> list[Any]:
    """An image for each place in the window. NumPy is slow to reduce over short, strided axes."""
    patches = _patches(x, window, sliding, fill)
    return [patches[:, :, :, i, j] for i in range(window[0]) for j in range(window[1])]


def _patches(x: Any, window: tuple[int, int], sliding: Sliding, fill: Any) -> Any:
    """A view, [B, rows, columns, *window, C]."""
    if sliding.same:
        sides = zip(x.shape[1:3], window, sliding.strides, strict=True)
        totals = [max(k - (size % stride or stride), 0) for size, k, stride in sides]
        x = pad(x, [(0, 0), *[(n // 2, n - n // 2) for n in totals], (0, 0)], fill)
    rows, columns = sliding.strides
    axes: Any = 1, 2  # NumPy's stubs allow only one.
    return np.moveaxis(sliding_window_view(x, window, axes)[:, ::rows, ::columns], 3, -1)
