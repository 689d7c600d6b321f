"""Rows that are mostly zeros, stored as the indices and values of their nonzero entries."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from berus.files import Selected
from berus.layout import ArraySpec
from berus.replay.embedded.frames import FrameRows, as_stored

LEAST_SIZE = 32
"""Shorter rows are always dense."""
_LEAST_SAVING = 16
"""A row counts as sparse while at most one in this many of its numbers is not zero."""
_MOST_ENTRIES = 64
"""A learner's graph has a gather for each, so dark images are better left dense."""


@dataclasses.dataclass(frozen=True)
class SparseArray:
    """An array of shape [..., *row_shape], with the same number of entries in every row.

    A row with fewer nonzero values is padded with entries whose value is 0.
    """

    indices: Any
    """[..., width]: where each value lies in its flattened row."""
    values: Any
    row_shape: tuple[int, ...]

    def dense(self) -> Any:
        leading = self.indices.shape[:-1]
        array = np.zeros((*leading, *self.row_shape), self.values.dtype)
        starts = np.arange(0, array.size, math.prod(self.row_shape)).reshape(*leading, 1)
        # A row's padding comes last. Written first, it cannot overwrite a real entry.
        array.put((starts + self.indices)[..., ::-1], self.values[..., ::-1])
        return array


class SparseRows:
    """Takes the place of an array in a pool. It is sparse until a row has too many entries.

    The choice rests on the data alone, and every bit comes back as it went in.
    """

    def __init__(self, entries: SparseArray) -> None:
        self.entries: SparseArray | None = entries
        self.array: Any = None
        """The rows, once they are dense."""
        self._row_shape, self.dtype = entries.row_shape, entries.values.dtype
        self._bits = np.dtype(f"u{self.dtype.itemsize}")  # As bits, -0.0 is not zero.

    @staticmethod
    def suits(leaf: ArraySpec) -> bool:
        return math.prod(leaf.shape) >= LEAST_SIZE and leaf.dtype.itemsize <= 8

    @classmethod
    def of_zeros(cls, leaf: ArraySpec) -> "SparseRows":
        """One row."""
        return cls(
            SparseArray(np.zeros((1, 1), np.int32), np.zeros((1, 1), leaf.dtype), leaf.shape)
        )

    @classmethod
    def load(cls, saved: Mapping[str, Any]) -> "SparseRows":
        return cls(SparseArray(saved["places"], saved["values"], tuple(saved["shape"].tolist())))

    def save(self, rows: Any, versions: Any) -> Any:
        if (entries := self.entries) is None:
            return save_rows(self.array, rows, versions)
        indices, values = (Selected(x, rows, versions) for x in (entries.indices, entries.values))
        return {"places": indices, "values": values, "shape": np.array(self._row_shape)}

    @property
    def shape(self) -> tuple[int, ...]:
        return self.storage()[0].shape[0], *self._row_shape

    def storage(self) -> list[Any]:
        return [self.array] if self.entries is None else [self.entries.indices, self.entries.values]

    def __setitem__(self, rows: Any, values: Sequence[Any]) -> None:
        if (entries := self.entries) is None:
            self.array[rows] = values
            return
        flat = np.array(values, self.dtype).ravel()
        found = (flat.view(self._bits) != 0).nonzero()[0]
        which, indices = np.divmod(found, len(flat) // len(rows))
        ranks = np.arange(len(found)) - which.searchsorted(which)
        if (count := int(ranks.max(initial=0)) + 1) > entries.indices.shape[1]:
            self._widen(entries, count)
            self[rows] = values
            return
        entries.indices[rows] = entries.values[rows] = 0
        places = rows[which], ranks
        entries.indices[places], entries.values[places] = indices, flat[found]

    def take(self, rows: Any, axis: int) -> Any:
        taken = self.take_sparse(rows, axis)
        return taken.dense() if isinstance(taken, SparseArray) else taken

    def take_sparse(self, rows: Any, axis: int) -> Any:
        """A `SparseArray` if the rows are sparse, and else an array."""
        if (entries := self.entries) is None:
            return self.array.take(rows, axis)
        indices, values = entries.indices.take(rows, axis), entries.values.take(rows, axis)
        return SparseArray(indices, values, self._row_shape)

    def resize(self, shape: tuple[int, ...], refcheck: bool) -> None:
        for array in self.storage():
            array.resize((shape[0], *array.shape[1:]), refcheck=refcheck)

    def _widen(self, entries: SparseArray, count: int) -> None:
        """Widths are powers of two, since a learner compiles anew for each."""
        if count > min(math.prod(self._row_shape) // _LEAST_SAVING, _MOST_ENTRIES):
            self.array, self.entries = as_stored(entries.dense()), None
            return
        padding = (0, 0), (0, (1 << (count - 1).bit_length()) - entries.indices.shape[1])
        indices, values = np.pad(entries.indices, padding), np.pad(entries.values, padding)
        self.entries = SparseArray(indices, values, self._row_shape)


def save_rows(array: Any, rows: Any, versions: Any) -> Any:
    """Some rows of any array in a pool, for an archive."""
    if isinstance(array, SparseRows | FrameRows):
        return array.save(rows, versions)
    return Selected(array, rows, versions)
