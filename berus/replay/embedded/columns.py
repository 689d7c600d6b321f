"""Which pool rows make up each item of an embedded table."""

import array
import collections
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berus.layout import Layout
from berus.replay.embedded.pool import PADDING_ROW, Pool, Reader, Rows
from berus.replay.embedded.selectors import Slots, cells
from berus.replay.items import Fields, ItemLayout
from berus.types import NestedArray

_RUNS_AT_ONCE = 256
"""Overlapping runs, all joined at once, would take a noticeable share of the table's memory."""


class Columns:
    """For each slot, one row number per plain column and a run of them per stacked column."""

    def __init__(
        self,
        layout: ItemLayout,
        capacity: int,
        pool_for: Callable[[Layout], Pool],
        check_growth: Callable[[], None],
    ) -> None:
        """`check_growth` is called before a pool grows, and may raise."""
        self.layout, self._check_growth = layout, check_growth
        self._plain: list[tuple[int, Pool]] = []
        # A run is kept as the bytes of its uint32 rows: small, and quick to join into a batch.
        self._stacked: list[tuple[int, Pool, list[bytes]]] = []
        self._blank = [
            None if column.layout.leaves else column.layout.unpack(()) for column in layout.columns
        ]
        self._readers: dict[bool, dict[int, Reader]] = {False: {}, True: {}}
        columns_of: dict[Pool, int] = collections.Counter()
        for index, column in enumerate(layout.columns):
            if column.layout.leaves:
                pool = pool_for(column.layout)
                columns_of[pool] += 1
                for sparse, readers in self._readers.items():
                    readers[index] = pool.reader(column.layout, sparse)
                if column.stacked:
                    self._stacked.append((index, pool, []))
                else:
                    self._plain.append((index, pool))
        self._columns_of = list(columns_of.items())
        for pool in columns_of:
            pool.users.append(functools.partial(self._rows_in, pool))
        self._row_bytes = max(sum(column.layout.nbytes for column in layout.columns), 1)
        self._width = len(self._plain)
        self._rows = np.zeros((capacity, max(self._width, 1)), np.intp)
        self._row_cells = cells(self._rows)
        self._held = np.zeros(capacity, bool)
        self._held_cells = cells(self._held)
        self._slots_used = 0

    def put(self, slot: int, fields: Fields) -> None:
        stacked = self._stacked
        longest = max(len(fields[index]) for index, _, _ in stacked) if stacked else 1
        # Make all the room first: rows stored for this item are not yet known to be in use.
        for pool, columns in self._columns_of:
            if len(pool.free) < columns * longest:
                pool.make_room(columns * longest, self._check_growth)
        cell, row_cells = slot * self._width, self._row_cells
        for index, pool in self._plain:
            row_cells[cell] = pool.store(fields[index])
            cell += 1
        for index, pool, runs in self._stacked:
            runs += [b""] * (slot + 1 - len(runs))
            runs[slot] = array.array("I", map(pool.store, fields[index])).tobytes()
        self._held_cells[slot] = True
        if slot >= self._slots_used:
            self._slots_used = slot + 1

    def drop(self, slot: int) -> None:
        self._held_cells[slot] = False

    def read(self, slots: Slots, sparse: bool) -> tuple[NestedArray, NDArray[np.bool_] | None]:
        """The batch, and the mask of its first field whose length is not fixed, if there is one."""
        parts, mask, readers = self._blank.copy(), None, self._readers[sparse]
        by_column = self._rows.take(slots, 0).T.copy()
        for position, (index, _) in enumerate(self._plain):
            parts[index] = readers[index](by_column[position], 0)
        for index, _, runs in self._stacked:
            joined, lengths = _join([runs[slot] for slot in slots.tolist()])
            real = np.arange(lengths.max()) < lengths[:, None]
            rows = np.full(real.shape, PADDING_ROW, np.intp)
            rows[real] = joined
            parts[index] = readers[index](rows, 0)
            if mask is None and self.layout.columns[index].ragged:
                mask = real
        return self.layout.rebuild(parts), mask

    def sparse_share(self) -> float:
        """The bytes of a row of every column when read sparse, over those when read dense."""
        return sum(count * pool.row_bytes() for pool, count in self._columns_of) / self._row_bytes

    def save(self, slots: Slots, renumber: Mapping[Pool, Rows]) -> dict[str, Any]:
        saved = {}
        for position, (index, pool) in enumerate(self._plain):
            saved[f"rows-{index}"] = renumber[pool][self._rows[slots, position]]
        for index, pool, runs in self._stacked:
            joined, saved[f"lengths-{index}"] = _join([runs[slot] for slot in slots.tolist()])
            saved[f"rows-{index}"] = renumber[pool][joined]
        return saved

    def load(self, slots: Slots, saved: Mapping[str, Any]) -> None:
        self._held[slots] = True
        self._slots_used = int(slots.max(initial=-1)) + 1
        for position, (index, _) in enumerate(self._plain):
            self._rows[slots, position] = saved[f"rows-{index}"]
        for index, _, runs in self._stacked:
            ends = saved[f"lengths-{index}"].cumsum()
            pieces = np.split(saved[f"rows-{index}"].astype(np.uint32), ends)
            runs += [b""] * self._slots_used
            for slot, piece in zip(slots.tolist(), pieces, strict=False):
                runs[slot] = piece.tobytes()

    def _rows_in(self, wanted: Pool) -> Iterator[Rows]:
        slots = np.flatnonzero(self._held[: self._slots_used])
        for position, (_, pool) in enumerate(self._plain):
            if pool is wanted:
                yield self._rows[slots, position]
        for _, pool, runs in self._stacked:
            if pool is wanted:
                for start in range(0, len(slots), _RUNS_AT_ONCE):
                    some = slots[start : start + _RUNS_AT_ONCE].tolist()
                    yield np.frombuffer(b"".join([runs[slot] for slot in some]), np.uint32)


def _join(runs: list[bytes]) -> tuple[Rows, Rows]:
    """The runs end to end, and the length of each."""
    lengths = np.fromiter(map(len, runs), np.intp, len(runs)) // 4
    return np.frombuffer(b"".join(runs), np.uint32), lengths
