"""Finds out whether arrays are stacks of frames, and cuts them into those."""

import math
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from berus.layout import ArraySpec

_LEAST_ROW_BYTES = 1024
_LEAST_FRAME_BYTES = 128
_MOST_FRAMES = 32
_MOST_SHARE = 0.6
"""Rows count as stacks if their distinct frames take at most this share of their bytes."""
_LEAST_DISTINCT_ROWS = 8


class Split(NamedTuple):
    """A way to cut a flattened row into frames."""

    frames: int
    interleaved: bool
    """True for a stack along the last axis, and False for one along the first."""

    def of(self, row: Any) -> Any:
        """The frames, each flat and contiguous."""
        if self.interleaved:
            return [frame.copy() for frame in row.reshape(-1, self.frames).T]
        return np.ascontiguousarray(row).reshape(self.frames, -1)


class CutStack:
    """A stack that is already cut into frames. NumPy reads it as the whole."""

    def __init__(self, shape: tuple[int, ...], split: Split, frames: Sequence[Any]) -> None:
        self.shape, self.split, self.frames = shape, split, frames

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        whole = np.stack(self.frames, axis=int(self.split.interleaved)).reshape(self.shape)
        return np.asarray(whole, dtype)


def splits_of(leaf: ArraySpec) -> list[Split]:
    """How values of this shape could be stacks. A flattened stack has no axis of its own."""
    shape, size = leaf.shape, math.prod(leaf.shape) * leaf.dtype.itemsize
    if size < _LEAST_ROW_BYTES:
        return []
    counts = range(2, min(_MOST_FRAMES, size // _LEAST_FRAME_BYTES) + 1)
    factors = [n for n in counts if n <= _MOST_FRAMES // 2 and shape[-1] % n == 0]
    first = factors if len(shape) == 1 else shape[:1]
    last = factors if len(shape) <= 2 and shape[-1] > _MOST_FRAMES else shape[-1:]
    splits = [*(Split(n, False) for n in first), *(Split(n, True) for n in last)]
    return [split for split in splits if split.frames in counts]


def least_bytes(leaf: ArraySpec) -> int:
    """What a value takes if it is a stack with one new frame."""
    frames = max((split.frames for split in splits_of(leaf)), default=1)
    return int(math.prod(leaf.shape) * leaf.dtype.itemsize // frames)


def varied(rows: Iterable[Any]) -> list[Any]:
    """The distinct rows, or none if they are too few to tell anything."""
    distinct = list({zlib.crc32(row): row for row in rows}.values())
    return distinct if len(distinct) >= _LEAST_DISTINCT_ROWS else []


def find_split(rows: Sequence[Any]) -> Split | None:
    """How the rows that `varied` gave are stacked, or None if they are no stacks."""
    splits = splits_of(ArraySpec.like(rows[0])) if rows else []
    shares = {split: _share_of_new(rows, split) for split in splits}
    if (least := min(shares.values(), default=1)) > _MOST_SHARE:
        return None
    # Cutting frames smaller than they are finds a little more, and is slower.
    return min(split for split, share in shares.items() if share <= 1.25 * least)


def _share_of_new(rows: Sequence[Any], split: Split) -> float:
    """The share of the frames that are distinct.

    Any vector or grey image can be cut, so there a frame counts as a repeat only if it has moved
    from one row to another. A still background or a coarse picture is no stack.
    """
    places = [{zlib.crc32(frame): at for at, frame in enumerate(split.of(row))} for row in rows]
    placed = {pair for row in places for pair in row.items()}
    return len(dict(placed)) / (len(rows) * split.frames if rows[0].ndim > 2 else len(placed))
