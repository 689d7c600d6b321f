"""Which pool rows make up each item of an embedded table."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berus.layout import Layout
from berus.replay.embedded.pool import PADDING_ROW, Pool, Reader, Rows
from berus.replay.embedded.selectors import Slots
from berus.replay.items import Fields, ItemLayout
from berus.types import NestedArray

_ROWS_AT_ONCE = 2**16
_RUNS_AT_ONCE = 256
"""Overlapping runs, all joined at once, would take a noticeable share of the table's memory."""
_MOST_WAITING, _MOST_WAITING_BYTES = 128, 2**18


class Columns:
    """For each slot, one row number per plain column and a run of them per stacked column.

    New items wait to be stored together, since NumPy takes about as long over many as over one.
    Call `store_waiting` before `read` or `save`.
    """

    def __init__(
        self,
        layout: ItemLayout,
        capacity: int,
        pool_for: Callable[[Layout], Pool],
        check_growth: Callable[[], None],
    ) -> None:
        """Once a pool has grown, the next `put` first calls `check_growth`, which may raise."""
        self.layout, self._check_growth = layout, check_growth
        self._blank = [
            None if column.layout.leaves else column.layout.unpack(()) for column in layout.columns
        ]
        self._readers: dict[bool, dict[int, Reader]] = {False: {}, True: {}}
        self._columns_of: dict[Pool, list[int]] = {}
        self._spans: dict[int, int | slice] = {}
        """Where in `_rows` each column of a fixed length is."""
        self._runs: dict[int, list[bytes]] = {}
        """For the others, the bytes of each slot's uint32s: small, and quick to join."""
        width = item_bytes = 0
        for index, column in enumerate(layout.columns):
            if column.layout.leaves:
                pool, length = pool_for(column.layout), column.length or 1
                self._columns_of.setdefault(pool, []).append(index)
                for sparse, readers in self._readers.items():
                    readers[index] = pool.reader(column.layout, sparse)
                if column.ragged:
                    self._runs[index] = []
                else:
                    self._spans[index] = slice(width, width + length) if column.stacked else width
                    width, item_bytes = width + length, item_bytes + length * column.layout.nbytes
        for pool in self._columns_of:
            pool.users.append(functools.partial(self._rows_in, pool))
        self._row_bytes = max(sum(column.layout.nbytes for column in layout.columns), 1)
        self._rows = np.zeros((capacity, max(width, 1)), np.uint32)
        self._held = np.zeros(capacity, bool)
        self._slots_used = 0
        self._waiting: dict[int, Fields] = {}
        fitting = 1 if self._runs else _MOST_WAITING_BYTES // max(item_bytes, 1)
        self._most_waiting, self._has_grown = max(min(fitting, _MOST_WAITING), 1), False

    def put(self, slot: int, fields: Fields) -> None:
        if len(self._waiting) == self._most_waiting:
            self.store_waiting()
        if self._has_grown:
            self._check_growth()
            self._has_grown = False
        self._waiting[slot] = fields

    def drop(self, slot: int) -> None:
        self._waiting.pop(slot, None)
        self._held[slot] = False

    def store_waiting(self) -> None:
        if not (waiting := self._waiting):
            return
        slots = np.fromiter(waiting, np.intp, len(waiting))
        self._held[slots] = False  # The items that they replace have left.
        by_column = list(zip(*waiting.values(), strict=True))
        for pool, indices in self._columns_of.items():
            refs = [by_column[index] for index in indices]
            if self.layout.stacked:
                refs = [(*chain(*own),) if type(own[0]) is list else own for own in refs]
            is_small = not self.layout.stacked and refs[0][0].layout.is_scalar
            size, rows = len(pool), (pool.store_copies if is_small else pool.store)(sum(refs, ()))
            self._has_grown |= len(pool) > size
            for index, own in zip(indices, refs, strict=True):
                self._set(index, slots, rows[: len(own)], map(len, by_column[index]))
                rows = rows[len(own) :]
        self._hold(slots)
        waiting.clear()

    def read(self, slots: Slots, sparse: bool) -> tuple[NestedArray, NDArray[np.bool_] | None]:
        """The batch, and the mask of its first field whose length is not fixed, if there is one."""
        parts, mask, readers = self._blank.copy(), None, self._readers[sparse]
        by_column = self._rows.take(slots, 0).T.astype(np.intp, "C")
        for index, span in self._spans.items():
            rows = by_column[span]
            parts[index] = readers[index](rows if type(span) is int else rows.T, 0)
        for index, runs in self._runs.items():
            joined, lengths = _join([runs[slot] for slot in slots.tolist()])
            real = np.arange(lengths.max()) < lengths[:, None]
            rows = np.full(real.shape, PADDING_ROW, np.intp)
            rows[real] = joined
            parts[index] = readers[index](rows, 0)
            mask = real if mask is None else mask
        return self.layout.rebuild(parts), mask

    def sparse_share(self) -> float:
        """The bytes of a row of every column when read sparse, over those when read dense."""
        self.store_waiting()
        sparse = sum(len(own) * pool.row_bytes() for pool, own in self._columns_of.items())
        return sparse / self._row_bytes

    def save(self, slots: Slots, renumber: Mapping[Pool, Rows]) -> dict[str, Any]:
        saved = {}
        for pool, indices in self._columns_of.items():
            for index in indices:
                rows, lengths = self._get(index, slots)
                saved[f"rows-{index}"] = renumber[pool][rows]
                if self.layout.columns[index].stacked:
                    saved[f"lengths-{index}"] = lengths
        return saved

    def load(self, slots: Slots, saved: Mapping[str, Any]) -> None:
        for index in chain(self._spans, self._runs):
            self._set(index, slots, saved[f"rows-{index}"], saved.get(f"lengths-{index}", ()))
        self._hold(slots)

    def _hold(self, slots: Slots) -> None:
        self._held[slots] = True
        self._slots_used = max(self._slots_used, int(slots.max()) + 1)

    def _get(self, index: int, slots: Slots) -> tuple[Rows, Rows]:
        """A column's rows in those slots, end to end, and how many each slot has."""
        if index in self._runs:
            return _join([self._runs[index][slot] for slot in slots.tolist()])
        rows = self._rows[slots, self._spans[index]].ravel()
        return rows, np.full(len(slots), len(rows) // len(slots), np.intp)

    def _set(self, index: int, slots: Slots, rows: Rows, lengths: Iterable[int]) -> None:
        """The reverse of `_get`."""
        if (span := self._spans.get(index)) is not None:
            self._rows[slots, span] = rows if type(span) is int else rows.reshape(len(slots), -1)
            return
        runs, start = self._runs[index], 0
        runs += [b""] * (int(slots.max()) + 1 - len(runs))
        for slot, length in zip(slots.tolist(), lengths, strict=True):
            runs[slot] = rows[start : start + length].astype(np.uint32).tobytes()
            start += length

    def _rows_in(self, pool: Pool) -> Iterator[Rows]:
        slots = np.flatnonzero(self._held[: self._slots_used])
        for index in self._columns_of[pool]:
            column = self.layout.columns[index]
            step = _RUNS_AT_ONCE if column.stacked else _ROWS_AT_ONCE
            for start in range(0, len(slots), step):
                yield self._get(index, slots[start : start + step])[0]


def _join(runs: list[bytes]) -> tuple[Rows, Rows]:
    """The runs end to end, and the length of each."""
    lengths = np.fromiter(map(len, runs), np.intp, len(runs)) // 4
    return np.frombuffer(b"".join(runs), np.uint32), lengths
