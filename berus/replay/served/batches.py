"""Items on their way to a table in another process, many at a time and each value once.

Values travel under numbers. The receiver keeps those that the sender's adders still hold, so that
later items can refer to them, and the table stores them once, as it would in the adders' process.
"""

import collections
import itertools
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from berus.layout import ArraySpec, Layout
from berus.replay.items import Fields, ItemLayout, Ref
from berus.replay.stacks import CutStack, Split, find_split, splits_of, varied


class Stacks(NamedTuple):
    """Stands for an array whose rows are stacks, and has each of their frames once."""

    split: Split
    frames: Any
    numbers: list[list[int]]


class Values(NamedTuple):
    """New values with one layout, which is that of a table's column."""

    table: str
    column: int
    numbers: list[int]
    leaves: list[Any]
    """An array or `Stacks` for each leaf, with a row for each number."""


class Batch(NamedTuple):
    values: list[Values]
    items: list[tuple[str, float, list[Any]]]
    """A table, a priority, and for each column a value's number or a list of them."""
    kept: list[int]
    """The values that later batches may refer to."""


class Outbox:
    """Collects items until they are taken as a batch."""

    def __init__(self) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        """The items for each table."""
        self.nbytes = 0
        self._items: list[tuple[str, float, list[Any]]] = []
        self._new: dict[Layout, tuple[str, int, int, list[Ref]]] = {}
        self._numbers = itertools.count()
        self._sent: dict[int, weakref.ref[Ref]] = {}
        self._splits: dict[ArraySpec, Split | None] = {}
        self._batches = 0

    def __len__(self) -> int:
        return len(self._items)

    def add(self, table: str, priority: float, fields: Fields) -> None:
        def number(ref: Ref, column: int) -> int:
            if ref.owner is not self:
                if (new := self._new.get(ref.layout)) is None:
                    new = self._new[ref.layout] = table, column, ref.layout.nbytes, []
                ref.owner, ref.location = self, next(self._numbers)
                self.nbytes += new[2]
                new[3].append(ref)
            return ref.location  # type: ignore[no-any-return]

        numbers = [
            number(field, column)
            if type(field) is Ref
            else [x.location if x.owner is self else number(x, column) for x in field]
            for column, field in enumerate(fields)
        ]
        self._items.append((table, priority, numbers))
        self.counts[table] += 1

    def take(self) -> Batch:
        self._batches += 1
        values = [self._values(layout) for layout in list(self._new)]
        self._sent = {number: ref for number, ref in self._sent.items() if ref() is not None}
        items, self._items, self.nbytes = self._items, [], 0
        self.counts.clear()
        return Batch(values, items, list(self._sent))

    def _values(self, layout: Layout) -> Values:
        table, column, _, refs = self._new.pop(layout)
        numbers = [ref.location for ref in refs]
        self._sent.update(zip(numbers, map(weakref.ref, refs), strict=True))
        by_leaf = zip(layout.leaves, *(ref.leaves for ref in refs), strict=True)
        return Values(table, column, numbers, [self._packed(leaf, x) for leaf, *x in by_leaf])

    def _packed(self, leaf: ArraySpec, rows: list[Any]) -> Any:
        """It looks for stacks ever more seldom, until it finds them."""
        if self._batches.bit_count() == 1 and not self._splits.get(leaf) and splits_of(leaf):
            self._splits[leaf] = find_split(varied(map(np.ascontiguousarray, rows)))
        if (split := self._splits.get(leaf)) is None:
            return np.array(rows, leaf.dtype)
        known: dict[bytes, int] = {}
        numbers = [
            [known.setdefault(frame.tobytes(), len(known)) for frame in split.of(row)]
            for row in (np.asarray(row, leaf.dtype) for row in rows)
        ]
        frames = np.frombuffer(b"".join(known), leaf.dtype).reshape(len(known), -1)
        return Stacks(split, frames, numbers)


class Inbox:
    """Turns the batches of one `Outbox`, in order, back into items."""

    def __init__(self) -> None:
        self._refs: dict[int, Ref] = {}

    def open(
        self, batch: Batch, layouts: Mapping[str, ItemLayout]
    ) -> list[tuple[str, Fields, float]]:
        refs = self._refs
        for table, column, numbers, leaves in batch.values:
            layout = layouts[table].columns[column].layout
            by_leaf = map(_rows, layout.leaves, leaves)
            rows = zip(*by_leaf, strict=True) if leaves else [()] * len(numbers)
            refs.update(zip(numbers, [Ref(layout, row) for row in rows], strict=True))
        self._refs = {number: refs[number] for number in batch.kept}
        return [
            (table, [refs[x] if type(x) is int else [refs[n] for n in x] for x in fields], priority)
            for table, priority, fields in batch.items
        ]


def _rows(leaf: ArraySpec, packed: Any) -> list[Any]:
    """Copies, so that a value that is kept does not hold on to the whole message."""
    if not isinstance(packed, Stacks):
        return list(map(np.array, packed) if leaf.shape else packed.tolist())
    frames = list(map(np.array, packed.frames))
    return [CutStack(leaf.shape, packed.split, [frames[n] for n in x]) for x in packed.numbers]
