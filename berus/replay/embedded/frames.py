"""Rows that are stacks of frames, stored as each frame once and the frames' numbers."""

import math
import zlib
from array import array as compact_list
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from berus.files import Selected
from berus.layout import ArraySpec
from berus.replay.embedded.selectors import cells
from berus.replay.stacks import CutStack, Split, find_split, least_bytes, splits_of, varied

_FIRST_LOOK = 64
_LOOK_BYTES = 64 * 2**20
_LOOK_ROWS = 2048
_CHECKSUM_MASK = 2**16 - 1
_BLANK = 0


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

    def __setitem__(self, rows: Any, values: Sequence[Any]) -> None:
        split = self._split
        for row, value in zip(rows.tolist(), values, strict=True):
            if split is None:
                self._rows[row] = value
                continue
            is_cut = type(value) is CutStack and value.split == split
            frames = value.frames if is_cut else split.of(np.asarray(value, self.dtype))
            former = self._rows[row].tolist()
            self._rows[row] = list(map(self._frames.add, frames))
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
        distinct = varied(self._rows[-count:])
        self._are_varied, split = bool(distinct), find_split(distinct)
        del distinct  # They are views, and the array is about to be resized.
        if split is not None:
            self._cut_into_frames(split)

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
