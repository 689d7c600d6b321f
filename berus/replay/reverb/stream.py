"""Turns references into the cells of a Reverb trajectory writer."""

import collections
import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import reverb

from berus.layout import Layout
from berus.replay.items import Fields, ItemLayout, Ref

_MAX_CHUNK_LENGTH = 16
_CHUNK_BYTES, _PACKED_CHUNK_BYTES = 16 * 1024, 1280
"""Long chunks are quick to write, but sampling one cell of a chunk unpacks all of it."""


class _Group:
    """The writer's columns for one field: one per leaf."""

    def __init__(self, layout: Layout, first_column: int) -> None:
        self.dtypes = [leaf.dtype for leaf in layout.leaves]
        self.span = slice(first_column, first_column + len(self.dtypes))
        self.appended = 0


@dataclasses.dataclass(slots=True)
class _Location:
    """One value in a group's columns."""

    group: _Group
    position: int
    cells: Any = None


_Row = list[tuple[_Location, Ref]]
"""Values for one call of `Append`, which takes at most one for each group."""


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
        self._plans: dict[ItemLayout, tuple[list[tuple[int, bool, _Group]], list[bool]]] = {}
        self._unsent = collections.deque[tuple[str, float, Any]]()
        self._columns = 0
        self._episode = object()
        self._begun = False

    def send(self, table: str, priority: float, layout: ItemLayout, fields: Fields) -> None:
        plan, squeeze = self._plans.get(layout) or self._plan(layout)
        rows: list[_Row] = []
        queued: dict[_Group, int] = {}
        runs = []
        for index, stacked, group in plan:
            refs = fields[index] if stacked else (fields[index],)
            run = self._reusable(refs, group)
            for ref in refs[len(run) :]:
                group.appended += 1
                ref.owner, ref.location = self._episode, _Location(group, group.appended)
                run.append(ref.location)
                depth = queued[group] = queued.get(group, -1) + 1
                if depth == len(rows):
                    rows.append([])
                rows[depth].append((ref.location, ref))
            runs.append(run)
        try:
            for row in rows:
                self._append(row)
        except BaseException:
            self._episode = object()  # Some locations have no cells, so none may be used again.
            raise
        trajectory = [
            [location.cells[leaf] for location in run]
            for run in runs
            for leaf in range(len(run[0].cells))
        ]
        self._core.CreateItem(table, priority, trajectory, squeeze)

    def send_packed(self, table: str, priority: float, row: Any) -> None:
        """`row` is the whole item, as bytes. Items that may wait are quicker to send together."""
        self._unsent.append((table, priority, row))
        if self._chunk_length == 1:
            self._send_packed()

    def flush(self, timeout_ms: int) -> None:
        self._send_packed()
        self.writer.flush(timeout_ms=timeout_ms)

    def end_episode(self) -> None:
        """Lets the server forget the cells that no item refers to. Nothing may be pending."""
        self._episode = object()
        if self._begun:
            self.writer.end_episode(timeout_ms=1000)
            self._begun = False

    def _send_packed(self) -> None:
        while self._unsent:
            table, priority, row = self._unsent.popleft()
            if (group := self._groups.get(table)) is None:
                group = self._new_group(table, Layout.of_value(row), _PACKED_CHUNK_BYTES)
            values, column = [None] * self._columns, group.span.start
            values[column], self._begun = row, True
            self._core.CreateItem(table, priority, [[self._core.Append(values)[column]]], [True])

    def _reusable(self, refs: Sequence[Ref], group: _Group) -> list[_Location]:
        """The locations of the first few `refs`, as far as they need not be appended again.

        Reverb reads a run of cells as a slice of their chunk, without checking that it is one.
        So a run must be consecutive, including the cells that are still to be appended.
        """
        run: list[_Location] = []
        for ref in refs:
            if ref.owner is not self._episode or ref.location.group is not group:
                break
            if run and ref.location.position != run[-1].position + 1:
                break
            run.append(ref.location)
        if not run or group.appended - run[0].position >= self._keep_alive - self.rows:
            return []  # The first cell may not outlive the rest of this item's appends.
        return run if len(run) == len(refs) or run[-1].position == group.appended else []

    def _append(self, row: _Row) -> None:
        values: list[Any] = [None] * self._columns
        for location, ref in row:
            values[location.group.span] = map(np.asarray, ref.leaves, location.group.dtypes)
        self._begun = True
        cells = self._core.Append(values)
        for location, _ in row:
            location.cells = cells[location.group.span]

    def _plan(self, layout: ItemLayout) -> tuple[list[tuple[int, bool, _Group]], list[bool]]:
        """The group of each field that has leaves, and whether each leaf lacks a time axis."""
        plan, squeeze = [], []
        for index, column in enumerate(layout.columns):
            if column.layout.leaves:
                # A transition's two observations are the same values a few steps apart.
                key = column.name.removeprefix("next_"), column.layout
                group = self._groups.get(key) or self._new_group(key, column.layout)
                plan.append((index, column.stacked, group))
                squeeze += [not column.stacked] * len(column.layout.leaves)
        self._plans[layout] = plan, squeeze
        return plan, squeeze

    def _new_group(self, key: Hashable, layout: Layout, chunk_bytes: int = _CHUNK_BYTES) -> _Group:
        group = self._groups[key] = _Group(layout, self._columns)
        self._columns = group.span.stop
        length = max(1, min(self._chunk_length, chunk_bytes // max(layout.nbytes, 1)))
        options = reverb.pybind.ConstantChunkerOptions(length, self._keep_alive)
        for column in range(group.span.start, group.span.stop):
            self._core.ConfigureChunker(column, options)
        return group
