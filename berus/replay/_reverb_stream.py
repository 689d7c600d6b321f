"""Turns references into the cells of a Reverb trajectory writer."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import reverb

from berus._layout import Layout
from berus.replay._items import Fields, ItemLayout, Ref

_MAX_CHUNK_LENGTH = 16
_CHUNK_BYTES = 16 * 1024
"""Long chunks are quick to write, but sampling one cell of a chunk unpacks all of it."""


class _Group:
    """The writer's columns for one field: one per leaf."""

    def __init__(self, layout: Layout, first_column: int) -> None:
        self.dtypes = [leaf.dtype for leaf in layout.leaves]
        self.span = slice(first_column, first_column + len(self.dtypes))
        self.appended = 0
        self.queued: list[Ref] = []


class Stream:
    """One `TrajectoryWriter`, for items of up to `rows` rows.

    It drives the writer's C++ core directly: the Python class around it walks the whole nest on
    every call, which takes most of the time for small items. The `reverb` extra pins the version.
    """

    def __init__(self, client: Any, rows: int, chunk_length: int) -> None:
        self.rows = rows
        self._chunk_length = min(chunk_length, _MAX_CHUNK_LENGTH)
        self._keep_alive = 2 * rows + _MAX_CHUNK_LENGTH
        self.writer = client.trajectory_writer(self._keep_alive, validate_items=False)
        self._core = self.writer._writer
        self._groups: dict[Hashable, _Group] = {}
        self._columns = 0
        self._episode = object()

    def send(self, table: str, priority: float, layout: ItemLayout, fields: Fields) -> None:
        runs = [
            (column, field if column.stacked else (field,))
            for column, field in zip(layout.columns, fields, strict=True)
            if column.layout.leaves
        ]
        touched: dict[_Group, None] = {}
        for column, refs in runs:
            # A transition's two observations are the same values a few steps apart.
            key = column.name.removeprefix("next_"), column.layout
            group = self._groups.get(key) or self._new_group(key, column.layout)
            for ref in refs:
                if ref.home is not self._episode or not self._will_last(ref):
                    group.appended += 1
                    group.queued.append(ref)
                    ref.home, ref.stamp, ref.place = self._episode, group.appended, [group, None]
                    touched[group] = None
        self._append(list(touched))
        trajectory, squeeze = [], []
        for column, refs in runs:
            for leaf in range(len(column.layout.leaves)):
                trajectory.append([ref.place[1][leaf] for ref in refs])
                squeeze.append(not column.stacked)
        self._core.CreateItem(table, priority, trajectory, squeeze)

    def end_episode(self) -> None:
        """Lets the server forget the cells that no item refers to. Nothing may be pending."""
        self._episode = object()
        self.writer.end_episode(timeout_ms=1000)

    def _will_last(self, ref: Ref) -> bool:
        """Whether the cell outlives the rest of this item's appends."""
        return bool(ref.place[0].appended - ref.stamp < self._keep_alive - self.rows)

    def _append(self, groups: Sequence[_Group]) -> None:
        while groups:
            row: list[Any] = [None] * self._columns
            refs = [group.queued.pop(0) for group in groups]
            for group, ref in zip(groups, refs, strict=True):
                row[group.span] = map(np.asarray, ref.leaves, group.dtypes)
            cells = self._core.Append(row)
            for group, ref in zip(groups, refs, strict=True):
                ref.place[1] = cells[group.span]
            groups = [group for group in groups if group.queued]

    def _new_group(self, key: Hashable, layout: Layout) -> _Group:
        group = self._groups[key] = _Group(layout, self._columns)
        self._columns = group.span.stop
        length = max(1, min(self._chunk_length, _CHUNK_BYTES // max(layout.nbytes, 1)))
        options = reverb.pybind.ConstantChunkerOptions(length, self._keep_alive)
        for column in range(group.span.start, group.span.stop):
            self._core.ConfigureChunker(column, options)
        return group
