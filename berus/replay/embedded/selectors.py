"""The ways in which an embedded table picks items, to sample them or to evict them.

A selector knows items by their slot: a small integer that stays the same while the item is held.
"""

import abc
import heapq
import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berus.replay.base import Floats
from berus.replay.table import Selection

Slots = NDArray[np.intp]

_MOST_CHANGES = 1024


class Selector(abc.ABC):
    @abc.abstractmethod
    def insert(self, slot: int, priority: float) -> None: ...

    @abc.abstractmethod
    def remove(self, slot: int) -> None: ...

    @abc.abstractmethod
    def pick(self) -> int:
        """One slot. Picking does not remove it."""

    @abc.abstractmethod
    def slots(self) -> Slots:
        """Every slot, in an order that gives this same state when inserted into a new selector."""

    def replace(self, slot: int, priority: float) -> None:
        """Takes note that a new item has the slot of one that left."""
        self.remove(slot)
        self.insert(slot, priority)

    def update(self, slots: Slots, priorities: Floats) -> None:  # noqa: B027
        """Takes note of new priorities. Most selectors ignore them."""

    def sample(self, count: int) -> tuple[Slots, Floats]:
        """`count` independent picks, and the probability of each."""
        return np.full(count, self.pick(), np.intp), np.ones(count)


def make_selector(
    kind: Selection, capacity: int, exponent: float, rng: np.random.Generator
) -> Selector:
    if kind == "uniform":
        return Uniform(capacity, rng)
    if kind == "prioritized":
        return Prioritized(capacity, rng, exponent)
    if kind in ("fifo", "lifo"):
        return ByAge(capacity, oldest=kind == "fifo")
    return ByPriority(lowest=kind == "min_priority")


def cells(array: NDArray[Any]) -> Any:
    """A flat view of `array` that reads and writes one number several times faster than NumPy."""
    return array.reshape(-1).data


class Uniform(Selector):
    """Keeps the slots packed at the front of an array."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self._size = 0
        self._packed = np.zeros(capacity, np.intp)
        self._slot_at = cells(self._packed)
        self._position_of = cells(np.zeros(capacity, np.intp))

    def insert(self, slot: int, priority: float) -> None:
        self._slot_at[self._size] = slot
        self._position_of[slot] = self._size
        self._size += 1

    def remove(self, slot: int) -> None:
        self._size -= 1
        position, last = self._position_of[slot], self._slot_at[self._size]
        self._slot_at[position] = last
        self._position_of[last] = position

    def replace(self, slot: int, priority: float) -> None:
        pass

    def pick(self) -> int:
        return int(self.sample(1)[0][0])

    def sample(self, count: int) -> tuple[Slots, Floats]:
        scratch = self._rng.random(count)
        scratch *= self._size
        slots = self._packed.take(scratch.astype(np.intp))
        scratch.fill(1 / self._size)
        return slots, scratch

    def slots(self) -> Slots:
        return self._packed[: self._size].copy()


class Prioritized(Uniform):
    """An item of weight 0 is never drawn. If all weights are 0, draws are uniform, as in Reverb."""

    def __init__(self, capacity: int, rng: np.random.Generator, exponent: float) -> None:
        from berus.replay.embedded.sum_tree import SumTree  # It loads LLVM.

        super().__init__(capacity, rng)
        self._tree = SumTree(capacity, exponent)
        self._changes: dict[int, float] = {}
        """The priorities that the tree has yet to get."""

    def insert(self, slot: int, priority: float) -> None:
        super().insert(slot, priority)
        self.replace(slot, priority)

    def remove(self, slot: int) -> None:
        super().remove(slot)
        self.replace(slot, 0.0)

    def replace(self, slot: int, priority: float) -> None:
        self._changes[slot] = priority
        if len(self._changes) == _MOST_CHANGES:
            self._catch_up()

    def update(self, slots: Slots, priorities: Floats) -> None:
        if self._changes:
            self._catch_up()
        self._tree.assign(slots, priorities)

    def sample(self, count: int) -> tuple[Slots, Floats]:
        if self._changes:
            self._catch_up()
        if not self._tree.total:
            return super().sample(count)
        shares = self._rng.random(count)
        return self._tree.find(shares), shares

    def _catch_up(self) -> None:
        changes, self._changes = self._changes, {}
        self.update(np.fromiter(changes, np.intp), np.fromiter(changes.values(), float))


class ByAge(Selector):
    """A circular linked list in order of insertion, whose two ends meet at an extra slot."""

    def __init__(self, capacity: int, *, oldest: bool) -> None:
        self._end = capacity
        self._newer = cells(np.zeros(capacity + 1, np.intp))
        self._older = cells(np.zeros(capacity + 1, np.intp))
        self._newer[capacity] = self._older[capacity] = capacity
        self._towards_pick = self._newer if oldest else self._older

    def insert(self, slot: int, priority: float) -> None:
        newest = self._older[self._end]
        self._newer[newest] = self._older[self._end] = slot
        self._older[slot], self._newer[slot] = newest, self._end

    def remove(self, slot: int) -> None:
        older, newer = self._older[slot], self._newer[slot]
        self._newer[older], self._older[newer] = newer, older

    def replace(self, slot: int, priority: float) -> None:
        older_than, newer_than, end = self._older, self._newer, self._end
        older, newer = older_than[slot], newer_than[slot]
        newer_than[older], older_than[newer] = newer, older
        newest = older_than[end]
        newer_than[newest] = older_than[end] = slot
        older_than[slot], newer_than[slot] = newest, end

    def pick(self) -> int:
        return self._towards_pick[self._end]  # type: ignore[no-any-return]

    def slots(self) -> Slots:
        order, slot = [], self._newer[self._end]
        while slot != self._end:
            order.append(slot)
            slot = self._newer[slot]
        return np.array(order, np.intp)


class ByPriority(Selector):
    """A heap. Among equal priorities it picks the one that was set longest ago."""

    def __init__(self, *, lowest: bool) -> None:
        self._sign = 1 if lowest else -1
        self._clock = itertools.count()
        self._current: dict[int, tuple[float, int, int]] = {}
        self._heap: list[tuple[float, int, int]] = []  # Also holds outdated entries.

    def insert(self, slot: int, priority: float) -> None:
        entry = self._current[slot] = (self._sign * priority, next(self._clock), slot)
        heapq.heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self._current):
            self._heap = sorted(self._current.values())

    def remove(self, slot: int) -> None:
        del self._current[slot]

    def update(self, slots: Slots, priorities: Floats) -> None:
        for slot, priority in zip(slots.tolist(), priorities.tolist(), strict=True):
            self.insert(slot, priority)

    def pick(self) -> int:
        while self._current.get(self._heap[0][2]) is not self._heap[0]:
            heapq.heappop(self._heap)
        return self._heap[0][2]

    def slots(self) -> Slots:
        return np.array(sorted(self._current, key=lambda slot: self._current[slot][1]), np.intp)
