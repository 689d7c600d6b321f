"""Rows that are stacks of frames, stored as each frame once and the frames' numbers."""

import math
import zlib
from array import array as compact_list
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from berus.files import Selected
from berus.layout import ArraySpec
from berus.replay.embedded.selectors import cells

_LEAST_ROW_BYTES = 1024
_LEAST_FRAME_BYTES = 128
_MOST_FRAMES = 32
_MOST_SHARE = 0.6
"""Rows count as stacks if their distinct frames take at most this share of their bytes."""
_LEAST_DISTINCT_ROWS = 8
_FIRST_LOOK = 64
_LOOK_BYTES = 64 * 2**20
_LOOK_ROWS = 2048
_CHECKSUM_MASK = 2**16 - 1
_BLANK = 0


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


class Frames:
    """Frames of one size, each with a count of the rows that refer to it.

    A new frame is looked up by its checksum among the recent ones, and then compared byte by byte.
    So it does not matter how the steps of several environments or actors are mixed.
    """

    def __init__(self, values: Any, references: Any) -> None:
        """Takes over `values`, whose first frame is blank. `references` are the numbers in use."""
        self.values = values
        self.versions = np.zeros(len(values), np.uint32)
        self._counts = np.bincount(references.ravel(), minlength=len(values)).astype(np.uint32)
        self._count_of = cells(self._counts)
        self._free = compact_list("I")
        self._recent = cells(np.zeros(_CHECKSUM_MASK + 1, np.uint32))

    def __len__(self) -> int:
        return len(self.values) - len(self._free)

    def add(self, frame: Any) -> int:
        """The number of a frame with these bytes, which now has one more reference."""
        content = frame.tobytes()
        checksum = zlib.crc32(content) & _CHECKSUM_MASK
        number: int = self._recent[checksum]
        is_held = number == _BLANK or self._count_of[number]
        if not is_held or self.values[number].tobytes() != content:
            if not self._free:
                self._grow()
            number = self._recent[checksum] = self._free.pop()
            self.values[number] = frame
            self.versions[number] += 1
        if number != _BLANK:
            self._count_of[number] += 1
        return number

    def release(self, number: int) -> None:
        if number != _BLANK:
            self._count_of[number] -= 1
            if not self._count_of[number]:
                self._free.append(number)

    def _grow(self) -> None:
        before = len(self.values)
        size = before + max(before // 200, 16)
        self.values.resize((size, self.values.shape[1]), refcheck=False)  # In place, as in a pool.
        self.versions = np.pad(self.versions, (0, size - before))
        self._counts = np.pad(self._counts, (0, size - before))
        self._count_of = cells(self._counts)
        self._free.extend(range(size - 1, before - 1, -1))


class FrameRows:
    """Takes the place of a large array in a pool. Rows are whole until they prove to be stacks.

    The choice rests on the data alone, and every bit comes back as it went in. A row that shares
    nothing with others just has frames of its own.
    """

    def __init__(self, rows: Any) -> None:
        """Takes over `rows`, which must own its memory."""
        self._leaf = ArraySpec(rows.shape[1:], rows.dtype)
        self.dtype = rows.dtype
        self._rows = rows
        """The values or, with `_split`, the numbers of each row's frames."""
        self._split: Split | None = None
        self._frames: Frames
        self._next_look = _FIRST_LOOK
        self._are_varied = False
        self._look_for_stacks()

    @classmethod
    def load(cls, saved: Mapping[str, Any]) -> "FrameRows":
        frames, numbers = saved["frames"], saved["numbers"]
        loaded = cls(np.zeros((1, *saved["shape"].tolist()), frames.dtype))
        loaded._split = Split(numbers.shape[1], bool(saved["interleaved"]))
        loaded._rows, loaded._frames = numbers, Frames(frames, numbers)
        return loaded

    def save(self, rows: Any, versions: Any) -> Any:
        if self._split is None:
            return Selected(self._rows, rows, versions)
        numbers, frames = self._rows[rows], self._frames
        used = np.zeros(len(frames.values), bool)
        used[_BLANK] = used[numbers] = True
        return {
            "frames": Selected(frames.values, np.flatnonzero(used), frames.versions),
            "numbers": (used.cumsum(dtype=np.uint32) - 1)[numbers],
            "interleaved": np.array(self._split.interleaved),
            "shape": np.array(self._leaf.shape),
        }

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self._rows), *self._leaf.shape

    def expected_bytes(self) -> int:
        """What a row takes on average. Until enough rows have come, the least that it could."""
        whole = int(math.prod(self._leaf.shape) * self.dtype.itemsize)
        if len(self._rows) < min(_LOOK_ROWS, 2 * _LOOK_BYTES // whole):
            return least_bytes(self._leaf)
        if self._split is None:
            return whole if self._are_varied else least_bytes(self._leaf)
        return len(self._frames) * whole // (self._split.frames * len(self._rows))

    def __setitem__(self, row: int, value: Any) -> None:
        if self._split is None:
            self._rows[row] = value
            return
        former = self._rows[row].tolist()
        self._rows[row] = list(map(self._frames.add, self._split.of(np.asarray(value, self.dtype))))
        for number in former:
            self._frames.release(number)

    def take(self, rows: Any, axis: int) -> Any:
        taken = self._rows.take(rows, axis)
        if self._split is None:
            return taken
        values = self._frames.values
        if not self._split.interleaved:
            return values.take(taken, 0).reshape(*rows.shape, *self._leaf.shape)
        numbers = taken.reshape(-1, self._split.frames)
        stacks = np.empty((len(numbers), values.shape[1], self._split.frames), self.dtype)
        step = max(2**18 // stacks[:1].nbytes, 1)  # Each pass over a piece finds it in the cache.
        for start in range(0, len(stacks), step):
            piece = stacks[start : start + step]
            for position, column in enumerate(numbers[start : start + step].T):
                piece[..., position] = values.take(column, 0)
        return stacks.reshape(*rows.shape, *self._leaf.shape)

    def resize(self, shape: tuple[int, ...], refcheck: bool) -> None:
        if self._split is None:
            self._look_for_stacks()
        self._rows.resize((shape[0], *self._rows.shape[1:]), refcheck=refcheck)

    def _look_for_stacks(self) -> None:
        """Looks at the latest rows, each time that their number has doubled."""
        if len(self._rows) < self._next_look:
            return
        self._next_look = 2 * len(self._rows)
        count = min(_LOOK_ROWS, max(_LOOK_BYTES // self._rows[0].nbytes, _FIRST_LOOK))
        distinct = list({zlib.crc32(row): row for row in self._rows[-count:]}.values())
        self._are_varied = len(distinct) >= _LEAST_DISTINCT_ROWS
        if not self._are_varied:
            return
        shares = {split: _share_of_new(distinct, split) for split in splits_of(self._leaf)}
        least = min(shares.values())
        del distinct  # They are views, and the array is about to shrink.
        if least <= _MOST_SHARE:
            # Cutting frames smaller than they are finds a little more, and is slower.
            self._cut_into_frames(min(s for s, share in shares.items() if share <= 1.25 * least))

    def _cut_into_frames(self, split: Split) -> None:
        """From the last row on, so that the array can shrink as the frames grow."""
        whole, numbers = self._rows, np.zeros((len(self._rows), split.frames), np.uint32)
        frames = Frames(np.zeros((1, whole[0].size // split.frames), self.dtype), numbers[:0])
        for row in reversed(range(1, len(whole))):
            numbers[row] = list(map(frames.add, split.of(whole[row])))
            if row % _FIRST_LOOK == 0:
                whole.resize((row, *whole.shape[1:]), refcheck=False)
        self._rows, self._split, self._frames = numbers, split, frames


def as_stored(rows: Any) -> Any:
    """`rows`, in a `FrameRows` if they could be stacks."""
    return FrameRows(rows) if splits_of(ArraySpec(rows.shape[1:], rows.dtype)) else rows


def _share_of_new(rows: list[Any], split: Split) -> float:
    """The share of the frames that are distinct.

    Any vector or grey image can be cut, so there a frame counts as a repeat only if it has moved
    from one row to another. A still background or a coarse picture is no stack.
    """
    places = [{zlib.crc32(frame): at for at, frame in enumerate(split.of(row))} for row in rows]
    placed = {pair for row in places for pair in row.items()}
    return len(dict(placed)) / (len(rows) * split.frames if rows[0].ndim > 2 else len(placed))
