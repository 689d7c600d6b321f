"""The side that holds the tables. Its messages are arrays and plain data, never users' classes."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

import tree

from berus.replay.base import Floats, Keys
from berus.replay.embedded.replay import EmbeddedReplay
from berus.replay.limiter import Limiter
from berus.replay.samples import SampleInfo
from berus.replay.served.batches import Batch, Inbox
from berus.replay.snapshot import layout_from_json, layout_to_json
from berus.replay.table import Table

Drawn = tuple[SampleInfo, list[Any], Any]
"""A sample's info, the leaves of its data, and its mask or None."""


class TableServer(EmbeddedReplay):
    """Embedded tables, with the calls that a `ServedReplay` makes. Each caller needs a thread."""

    def __init__(self, tables: Table | Iterable[Table], **options: Any) -> None:
        super().__init__(tables, **options)
        self._inboxes: dict[str, Inbox] = collections.defaultdict(Inbox)

    def layout(self, table: str) -> Mapping[str, Any] | None:
        """The table's layout, if it is settled."""
        return layout_to_json(self._layouts.get(table))

    def settle(self, table: str, proposed: Mapping[str, Any], rows_per_item: int) -> Any:
        """The table's layout, which is the `proposed` one unless another sender was first."""
        with self._lock:
            if table not in self._layouts:
                layout = layout_from_json(proposed)
                assert layout is not None
                self._check_fits(self._tables[table].description, layout, rows_per_item)
                self._settle(table, layout, rows_per_item)
        return self.layout(table)

    def insert(self, sender: str, batch: Batch) -> dict[str, float]:
        """Takes every item, if need be as a pending insert. Returns the room in each table."""
        with self._lock:
            items = self._inboxes[sender].open(batch, self._layouts)
            self._insert((self._tables[name], fields, priority) for name, fields, priority in items)
            return {name: self._room(name) for name in self._tables}

    def forget(self, sender: str) -> None:
        """Frees the values of a sender that has died, and its share of the room in queues."""
        with self._lock:
            self._inboxes.pop(sender, None)

    def wait_for_room(self, table: str, seconds: float) -> float:
        with self._lock:
            if not self._room(table):
                self._wait(lambda: self._room(table) > 0, seconds)
            return self._room(table)

    def draw(self, count: int, table: str, seconds: float, sparse: bool) -> Drawn | None:
        """None if the table's limits allow no such batch within `seconds`."""
        try:
            sample = self._sample(count, table, seconds, sparse)
        except TimeoutError:
            return None
        return sample.info, tree.flatten(sample.data), getattr(sample, "mask", None)

    def mutate(self, table: str, keys: Keys, priorities: Floats, deletes: Keys) -> None:
        self._mutate(table, keys, priorities, deletes)

    def limiter(self, table: str | None = None) -> Limiter:
        with self._lock:
            return dataclasses.replace(self._tables[self._name(table)].limiter)

    def _room(self, name: str) -> float:
        """Senders share the room in a queue, whose items get stale while they are pending."""
        table = self._tables[name]
        if table.description.block_when_full:
            return math.ceil(table.limiter.room() / max(len(self._inboxes), 1))
        return table.limiter.room()
