"""Items on their way to a table in another process, many at a time and each value once.

Values travel under numbers. The receiver keeps those that the sender's adders still hold, so that
later items can refer to them, and the table stores them once, as it would in the adders' process.
"""

import collections
import weakref
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from berus.layout import ArraySpec, Layout, Leaves
from berus.replay.items import Fields, ItemLayout, Ref
from berus.replay.stacks import CutStack, Split, find_split, splits_of, varied

_SMALL_BYTES = 16
"""Such a value costs less to send again in a later batch than to keep track of."""


class Stacks(NamedTuple):
    """Stands for an array whose rows are stacks, and has each of their frames once."""

    split: Split
    frames: Any
    numbers: Any
    """[rows, frames]"""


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
    """Collects items until they are taken as a batch, which is valid until the next `add`.

    It copies values into buffers that it uses again. Holding on to them would have the allocator
    and the garbage collector take a third of the time.
    """

    def __init__(self) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        """The items for each table."""
        self.nbytes = 0
        self._items: list[tuple[str, float, list[Any]]] = []
        self._new: dict[Layout, _NewValues] = {}
        self._next_number = self._first_of_batch = 0
        self._kept: weakref.WeakValueDictionary[int, Ref] = weakref.WeakValueDictionary()

    def __len__(self) -> int:
        return len(self._items)

    def add(self, table: str, priority: float, fields: Fields) -> None:
        first, kept = self._first_of_batch, self._kept

        def number(ref: Ref, column: int) -> int:
            if ref.owner is self and (ref.location >= first or ref.location in kept):
                return ref.location  # type: ignore[no-any-return]
            if (new := self._new.get(ref.layout)) is None:
                new = self._new[ref.layout] = _NewValues(table, column, ref.layout)
            ref.owner, ref.location = self, self._next_number
            self._next_number += 1
            new.numbers.append(ref.location)
            if new.is_small:
                new.small.append(ref.leaves)
            else:
                kept[ref.location] = ref
                self.nbytes += sum(map(_Leaf.add, new.leaves, ref.leaves))
            return ref.location  # type: ignore[no-any-return]

        numbers = [
            number(field, column)
            if type(field) is Ref
            else [
                x.location if x.owner is self and x.location >= first else number(x, column)
                for x in field
            ]
            for column, field in enumerate(fields)
        ]
        self._items.append((table, priority, numbers))
        self.counts[table] += 1

    def take(self) -> Batch:
        values = [new.take() for new in self._new.values() if new.numbers]
        items, self._items, self.nbytes = self._items, [], 0
        self._first_of_batch = self._next_number
        self.counts.clear()
        return Batch(values, items, list(self._kept))


class _NewValues:
    """Those of one layout that the next batch will bring."""

    def __init__(self, table: str, column: int, layout: Layout) -> None:
        self._table, self._column, self._specs = table, column, layout.leaves
        self.is_small = layout.nbytes <= _SMALL_BYTES
        self.numbers: list[int] = []
        self.small: list[Leaves] = []
        self.leaves = [] if self.is_small else list(map(_Leaf, layout.leaves))

    def take(self) -> Values:
        leaves = [leaf.take() for leaf in self.leaves]
        if self.is_small:
            by_leaf = zip(self._specs, zip(*self.small, strict=True), strict=True)
            leaves = [np.array(rows, spec.dtype) for spec, rows in by_leaf]
        numbers, self.numbers, self.small = self.numbers, [], []
        return Values(self._table, self._column, numbers, leaves)


class _Leaf:
    """Collects arrays of one shape or, once they have proved to be stacks, their frames."""

    def __init__(self, spec: ArraySpec) -> None:
        self._rows, self._count, self._batches = np.empty((1, *spec.shape), spec.dtype), 0, 0
        self._split: Split | None = None
        self._numbers: list[int] = []
        self._by_checksum: dict[int, int] = {}

    def add(self, value: Any) -> int:
        """Returns the bytes that this added."""
        before = self._count
        if self._split is None:
            self._append(value)
        else:
            for frame in self._split.of(np.asarray(value, self._rows.dtype)):
                checksum = zlib.crc32(frame)
                number = self._by_checksum.get(checksum)
                if number is None or self._rows[number].tobytes() != frame.tobytes():
                    number = self._by_checksum[checksum] = self._count
                    self._append(frame)
                self._numbers.append(number)
        return (self._count - before) * self._rows.strides[0]

    def take(self) -> Any:
        rows, self._count = self._rows[: self._count], 0
        if self._split is not None:
            numbers, self._numbers, self._by_checksum = self._numbers, [], {}
            return Stacks(self._split, rows, np.reshape(numbers, (-1, self._split.frames)))
        self._batches += 1
        # It looks for stacks ever more seldom.
        if self._batches.bit_count() == 1 and splits_of(ArraySpec(rows.shape[1:], rows.dtype)):
            self._split = find_split(varied(rows))
            if self._split is not None:
                self._rows = np.empty((1, rows[0].size // self._split.frames), rows.dtype)
        return rows

    def _append(self, row: Any) -> None:
        if self._count == len(self._rows):
            self._rows = np.concatenate([self._rows, self._rows])
        self._rows[self._count] = row
        self._count += 1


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
    return [
        CutStack(leaf.shape, packed.split, [frames[n] for n in x]) for x in packed.numbers.tolist()
    ]
