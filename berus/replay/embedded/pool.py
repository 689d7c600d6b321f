"""Where embedded tables keep their values."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berus.files import numbered
from berus.layout import ArraySpec, Layout, is_nest
from berus.replay.embedded.frames import FrameRows, as_stored
from berus.replay.embedded.selectors import cells
from berus.replay.items import Ref
from berus.replay.sparse import SparseRows, save_rows
from berus.replay.stacks import least_bytes
from berus.types import NestedArray

Rows = NDArray[np.integer[Any]]
Reader = Callable[[Rows, int], NestedArray]
"""Called like `ndarray.take`, with axis 0."""

PADDING_ROW = 0
_LARGE_ROW_BYTES = 1024
_SPARE_BYTES = 128 * 1024


class Pool:
    """All values with the same leaves, one to a row, for every table and field that has them.

    Nothing counts references. When the free rows run out, the pool asks the tables which rows
    their items refer to and frees the rest, in a few array operations. It then keeps a small
    share spare, so the cost of that is constant per value stored.
    """

    def __init__(self, arrays: Sequence[Any]) -> None:
        """Takes over one array per leaf. Each must own its memory and start with a row of zeros."""
        self.arrays = list(arrays)
        self.leaves = tuple(ArraySpec(array.shape[1:], array.dtype) for array in arrays)
        self._free = np.zeros(0, np.intp)
        self.users: list[Callable[[], Iterable[Rows]]] = []
        self._times_freed = np.zeros(arrays[0].shape[0], np.uint32)
        self._generations = cells(self._times_freed)
        row_bytes = Layout.of_spec(self.leaves).nbytes
        self._spare_share = 1 / 100 if row_bytes >= _LARGE_ROW_BYTES else 1 / 20
        self._least_spare = min(_SPARE_BYTES // max(row_bytes, 1), 4096)

    @classmethod
    def empty(cls, layout: Layout) -> "Pool":
        def zeros(leaf: ArraySpec) -> Any:
            sparse = SparseRows.suits(leaf)
            return SparseRows.of_zeros(leaf) if sparse else np.zeros((1, *leaf.shape), leaf.dtype)

        return cls(list(map(zeros, layout.leaves)))

    @classmethod
    def load(cls, saved: Mapping[str, Any]) -> "Pool":
        def load(leaf: Any) -> Any:
            if not isinstance(leaf, Mapping):
                return as_stored(leaf)
            return FrameRows.load(leaf) if "frames" in leaf else SparseRows.load(leaf)

        return cls(list(map(load, saved.values())))

    def save(self, rows: Rows) -> dict[str, Any]:
        return numbered(save_rows(array, rows, self._times_freed) for array in self.arrays)

    def row_bytes(self) -> int:
        """What a row takes when it is read sparse."""
        held = (x.storage() if isinstance(x, SparseRows) else [x] for x in self.arrays)
        return sum(math.prod(x.shape[1:]) * x.dtype.itemsize for arrays in held for x in arrays)

    def expected_row_bytes(self) -> int:
        """What a row will take in memory, as far as the rows so far tell, if it is not sparse."""
        dense = [x.array if isinstance(x, SparseRows) else x for x in self.arrays]
        return sum(
            array.expected_bytes() if isinstance(array, FrameRows) else least_bytes(leaf)
            for array, leaf in zip(dense, self.leaves, strict=True)
        )

    def store(self, refs: Sequence[Ref]) -> Rows:
        """The row that holds each of `refs`. Those that none holds take free ones."""
        distinct = dict.fromkeys(refs)
        new = self._not_held(distinct)
        if len(new) > len(self._free):
            self._make_room(len(distinct))
            new = self._not_held(distinct)
        if new:
            generations = self._generations
            for ref, row in zip(new, self.store_copies(new).tolist(), strict=True):
                ref.owner, ref.location, ref.generation = self, row, generations[row]
        return np.array([ref.location for ref in refs], np.uint32)

    def store_copies(self, refs: Sequence[Ref]) -> Rows:
        """Gives each a new row. For a single number, that is far quicker than sharing one."""
        if len(refs) > len(self._free):
            self._make_room(len(refs))
        rows, self._free = self._free[: len(refs)], self._free[len(refs) :]
        for position, array in enumerate(self.arrays):
            array[rows] = [ref.leaves[position] for ref in refs]
        return rows

    def __len__(self) -> int:
        """Its rows, free or not."""
        return len(self._times_freed)

    def reader(self, layout: Layout, sparse: bool) -> Reader:
        """A function from row numbers to copies of those rows, in the structure of `layout`.

        With `sparse`, a leaf that is stored sparse is read as a `SparseArray`.
        """
        takes: list[Reader] = [
            array.take_sparse if sparse and isinstance(array, SparseRows) else array.take
            for array in self.arrays
        ]
        if not is_nest(layout.spec):
            return takes[0]
        return lambda rows, axis: layout.unpack([take(rows, axis) for take in takes])

    def in_use(self) -> NDArray[np.bool_]:
        used = np.zeros(len(self), bool)
        used[PADDING_ROW] = True
        for user in self.users:
            for rows in user():
                used[rows] = True
        return used

    def _not_held(self, refs: Iterable[Ref]) -> list[Ref]:
        generations = self._generations
        return [x for x in refs if x.owner is not self or generations[x.location] != x.generation]

    def _make_room(self, count: int) -> None:
        """Frees the rows that no item refers to, and grows until `count` or more are free."""
        used = self.in_use()
        self._times_freed += ~used
        live = int(np.count_nonzero(used))
        wanted = live + count + max(int(live * self._spare_share), self._least_spare)
        if wanted > len(used):
            self._grow(wanted)
            used = np.pad(used, (0, wanted - len(used)))
        self._free = np.flatnonzero(~used)

    def _grow(self, size: int) -> None:
        for array in self.arrays:
            # In place, so a large array is remapped, not copied. Reads copy, so it has no views.
            array.resize((size, *array.shape[1:]), refcheck=False)
        self._times_freed = np.pad(self._times_freed, (0, size - len(self)))
        self._generations = cells(self._times_freed)
