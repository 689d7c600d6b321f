"""One table of the embedded back end."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from berus.files import numbered
from berus.replay.base import Floats, Keys
from berus.replay.embedded.columns import Columns
from berus.replay.embedded.pool import Pool, Rows
from berus.replay.embedded.selectors import Slots, cells, make_selector
from berus.replay.items import Fields, leaves_of
from berus.replay.limiter import Limiter
from berus.replay.samples import PaddedSample, Sample, SampleInfo
from berus.replay.table import Table

# A key is the item's number in order of insertion, followed by the bits of its slot.
# That finds the slot without a lookup table, and tells the item from later ones in the same slot.
# A vacant slot has a key that names another one: 0 or, for slot 0, 1.
_COUNTS = ("size", "inserts", "samples", "draws_left")


class EmbeddedTable:
    columns: Columns
    """Set when the layout is settled, before the first insert."""

    def __init__(self, table: Table, rng: np.random.Generator, prefilled: int) -> None:
        self.description = table
        self.limiter = Limiter.of(table, prefilled)
        self.pending: collections.deque[tuple[Fields, float]] = collections.deque()
        self._prefilled = prefilled
        self._rng = rng
        # A new item enters before the remover picks one, so there is a slot to spare.
        self.capacity = table.max_size + 1
        self._slot_bits = self.capacity.bit_length()
        self._slot_mask = np.array((1 << self._slot_bits) - 1, np.uint64)
        self._sampler = make_selector(table.sampler, self.capacity, table.priority_exponent, rng)
        self._remover = make_selector(table.remover, self.capacity, table.priority_exponent, rng)
        self._free_slots: list[int] = []
        plain_fifo = table.remover == "fifo" and not table.max_times_sampled
        self._recycles_at = table.max_size if plain_fifo else None
        self._keys = np.zeros(self.capacity, np.uint64)
        self._keys[0] = 1
        self._priorities = np.zeros(self.capacity)
        self._draws_left = np.zeros(self.capacity, np.int64)
        self._key_of, self._priority_of = cells(self._keys), cells(self._priorities)

    def insert(self, fields: Fields, priority: float) -> None:
        limiter = self.limiter
        if limiter.size == self._recycles_at:
            # The usual case. The oldest item is sure to leave, so the new one takes its slot.
            slot = self._remover.pick()
            self.columns.put(slot, fields)
            limiter.inserts += 1
            self._key_of[slot] = limiter.inserts << self._slot_bits | slot
            self._priority_of[slot] = priority
            self._sampler.replace(slot, priority)
            self._remover.replace(slot, priority)
            return
        slot = self._free_slots[-1] if self._free_slots else limiter.size
        self.columns.put(slot, fields)
        if self._free_slots:
            self._free_slots.pop()
        limiter.size += 1
        limiter.inserts += 1
        self._key_of[slot] = limiter.inserts << self._slot_bits | slot
        self._priority_of[slot] = priority
        if limiter.max_times_sampled:
            self._draws_left[slot] = limiter.max_times_sampled
            limiter.draws_left += limiter.max_times_sampled
        self._sampler.insert(slot, priority)
        self._remover.insert(slot, priority)
        if limiter.size == self.capacity:
            self._remove(self._remover.pick())

    def insert_pending(self) -> None:
        """Inserts the items that were accepted while the table was full, as far as they fit."""
        while self.pending and self.limiter.room():
            self.insert(*self.pending.popleft())

    def sample(self, count: int, sparse: bool) -> Sample | PaddedSample:
        self.columns.store_waiting()
        if self.limiter.max_times_sampled:
            slots, info = self._sample_one_by_one(count)
        else:
            slots, probabilities = self._sampler.sample(count)
            sizes = np.empty(count, np.int64)
            sizes.fill(self.limiter.size)
            keys, priorities = self._keys.take(slots), self._priorities.take(slots)
            info = tuple.__new__(SampleInfo, (keys, probabilities, sizes, priorities))
        self.limiter.samples += count
        data, mask = self.columns.read(slots, sparse)
        return (
            tuple.__new__(Sample, (info, data)) if mask is None else PaddedSample(info, data, mask)
        )

    def mutate(self, keys: Keys, priorities: Floats, deletes: Keys) -> None:
        if len(deletes):
            for slot in dict.fromkeys(self._find(deletes, deletes)[0].tolist()):
                self._remove(slot)
        slots, priorities = self._find(keys, priorities)
        self._priorities[slots] = priorities
        self._sampler.update(slots, priorities)
        self._remover.update(slots, priorities)

    def save(self, renumber: Mapping[Pool, Rows]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The table's state, as JSON data and as arrays."""
        slots = self._sampler.slots()
        counts = {name: getattr(self.limiter, name) for name in _COUNTS}
        state = {
            "counts": counts,
            "prefilled": self._prefilled,
            "line": [priority for _, priority in self.pending],
            "rng": self._rng.bit_generator.state,
        }
        arrays = {
            "slots": slots,
            "remover_order": self._remover.slots(),
            "vacant": np.array(self._free_slots, np.intp),
            "keys": self._keys[slots],
            "priorities": self._priorities[slots],
            "draws_left": self._draws_left[slots],
            "columns": self.columns.save(slots, renumber) if len(slots) else {},
            "line": numbered(numbered(leaves_of(fields)) for fields, _ in self.pending),
        }
        return state, arrays

    def load(self, state: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        """Takes over a saved state. The table must be new."""
        self._prefilled = state["prefilled"]
        fresh = Limiter.of(self.description, self._prefilled)
        self.limiter = dataclasses.replace(fresh, **state["counts"])
        self._rng.bit_generator.state = state["rng"]
        self._free_slots = arrays["vacant"].tolist()
        slots = arrays["slots"]
        self._keys[slots] = arrays["keys"]
        self._priorities[slots] = arrays["priorities"]
        self._draws_left[slots] = arrays["draws_left"]
        for selector, order in (self._sampler, slots), (self._remover, arrays["remover_order"]):
            for slot in order.tolist():
                selector.insert(slot, self._priority_of[slot])
        if len(slots):
            self.columns.load(slots, arrays["columns"])
        for priority, leaves in zip(state["line"], arrays.get("line", {}).values(), strict=True):
            layout = self.columns.layout
            self.pending.append((layout.split(layout.unpack(list(leaves.values()))), priority))

    def _sample_one_by_one(self, count: int) -> tuple[Slots, SampleInfo]:
        """Items may leave during the batch. Their rows stay as they are until the next insert."""
        slots = np.empty(count, np.intp)
        dtypes = (np.uint64, np.float64, np.int64, np.float64)
        info = SampleInfo(*(np.empty(count, dtype) for dtype in dtypes))
        for index in range(count):
            drawn, probability = self._sampler.sample(1)
            slot = slots[index] = int(drawn[0])
            info.key[index], info.probability[index] = self._key_of[slot], probability[0]
            info.table_size[index], info.priority[index] = self.limiter.size, self._priorities[slot]
            self.limiter.draws_left -= 1
            self._draws_left[slot] -= 1
            if self._draws_left[slot] == 0:
                self._remove(slot)
        return slots, info

    def _find(self, keys: Keys, values: Any) -> tuple[Slots, Any]:
        """Of the keys whose items are still held, the slots and the values."""
        slots = (keys & self._slot_mask).view(np.int64)
        found = self._keys.take(slots, mode="clip")
        if found.tobytes() == keys.tobytes():
            return slots, values
        return slots[found == keys], values[found == keys]

    def _remove(self, slot: int) -> None:
        self._sampler.remove(slot)
        self._remover.remove(slot)
        self.columns.drop(slot)
        self._key_of[slot] = int(slot == 0)
        self._free_slots.append(slot)
        self.limiter.size -= 1
        if self.limiter.max_times_sampled:
            self.limiter.draws_left -= int(self._draws_left[slot])
