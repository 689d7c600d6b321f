"""The side that adders write to and learners sample from."""

import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from berus.config import Count, checked
from berus.errors import UsageError
from berus.files import PathLike
from berus.replay.base import Entry, Floats, Keys, Replay, Writer
from berus.replay.items import ItemLayout
from berus.replay.limiter import Limiter
from berus.replay.samples import PaddedSample, Sample, SampleInfo
from berus.replay.served.batches import Outbox
from berus.replay.snapshot import layout_from_json, layout_to_json, with_classes_of
from berus.replay.table import Table
from berus.types import NestedSpec

Reply = Callable[[], Any]
"""Waits for what a call returns. It raises ConnectionError if the server is gone."""

_BATCH_ITEMS = 512
_BATCH_BYTES = 4 * 2**20
_BATCH_SECONDS = 0.2
_WAIT_SECONDS = 1.0
"""The longest that one call waits in the server, where it would outlast a caller that dies."""


class ServedReplay(Replay):
    """The tables of a `TableServer`. Every read first delivers what this replay's adders hold.

    Their items leave together, in order, while the adders go on. A batch is sent once it is large,
    once the room that the server last reported is used up, if another thread is sampling, or with
    the first item that comes `_BATCH_SECONDS` after the batch before.
    """

    def __init__(
        self, tables: Iterable[Table], call: Callable[..., Reply], timeout: float, sender: str = ""
    ) -> None:
        """`call(name, *arguments)` starts a call to that method of the server.

        `sender` is a name that no other client has had, by which the server can `forget` this one.
        """
        super().__init__(timeout)
        self._signatures = {table.name: table.signature for table in tables}
        self._call = call
        self._sender = sender or uuid.uuid4().hex
        self._layouts: dict[str, ItemLayout] = {}
        """Those that the server has settled."""
        self._room: dict[str, float] = dict.fromkeys(self._signatures, 0)
        self._outbox, self._sent_at = Outbox(), time.monotonic()
        self._reply: Reply | None = None
        self._waiting_samplers: list[None] = []
        # A sampling thread flushes, so the lock is never held in a wait for room.
        self._lock = threading.RLock()

    def size(self, table: str | None = None) -> int:
        return self.limiter(table).size

    def can_insert(self, num_items: int = 1, table: str | None = None) -> bool:
        return bool(self.limiter(table).room() >= checked("num_items", num_items, Count))

    def limiter(self, table: str | None = None) -> Limiter:
        """The table's rate limiter as the server has it, with the counts of inserts and samples."""
        limiter: Limiter = self._ask("limiter", self._name(table))
        return limiter

    def save(self, path: PathLike) -> None:
        raise UsageError("Only the process that holds the tables can save them.")

    def close(self) -> None:
        self.flush()

    def flush(self) -> None:
        """Returns once the server has every item."""
        with self._lock:
            if self._outbox:
                self._send()
            self._await_reply()

    def make_writer(self, *, max_in_flight_items: int, rows_per_item: int) -> Writer:
        return _ServedWriter(self, rows_per_item)

    def sample_sparse(self, count: int, table: str) -> Sample | PaddedSample:
        return self._sample(count, table, self._timeout, sparse=True)

    def _names(self) -> Collection[str]:
        return self._signatures

    def _write(self, entries: Sequence[Entry], rows_per_item: int) -> None:
        if any(table not in self._layouts for table, _, _ in entries):
            self._settle(entries, rows_per_item)
        accepted = [(table, p, self._layouts[table].split(item)) for table, p, item in entries]
        room, outbox = self._room, self._outbox
        for table, _, _ in accepted:
            if room[table] < 1:
                self._wait_for_room(table)
        with self._lock:
            is_due = (
                bool(self._waiting_samplers) or time.monotonic() - self._sent_at > _BATCH_SECONDS
            )
            for table, priority, fields in accepted:
                outbox.add(table, priority, fields)
                room[table] -= 1
                is_due |= room[table] < 1
            if is_due or len(outbox) >= _BATCH_ITEMS or outbox.nbytes >= _BATCH_BYTES:
                self._send()

    def _settle(self, entries: Sequence[Entry], rows_per_item: int) -> None:
        """A table's first item sets its layout, but only if all the entries are valid."""
        proposed: dict[str, ItemLayout] = {}
        for table, _, item in entries:
            layout = self._settled_layout(self._name(table)) or proposed.get(table)
            if layout is None:
                layout = proposed[table] = ItemLayout.of(self._signatures[table], item)
            layout.split(item)
        for table, layout in proposed.items():
            own = layout_to_json(layout)
            settled = self._call("settle", table, own, rows_per_item)()
            self._layouts[table] = layout if settled == own else self._from_json(table, settled)

    def _send(self) -> None:
        """One batch is under way at a time, which keeps them in order."""
        self._await_reply()
        self._reply = self._call("insert", self._sender, self._outbox.take())
        self._sent_at = time.monotonic()

    def _await_reply(self) -> None:
        if self._reply is not None:
            room, self._reply = self._reply(), None
            self._room.update({name: n - self._outbox.counts[name] for name, n in room.items()})

    def _ask(self, method: str, *arguments: Any) -> Any:
        self.flush()
        return self._call(method, *arguments)()

    def _wait_for_room(self, table: str) -> None:
        self.flush()
        waits = _waits(self._timeout)
        while self._room[table] < 1:
            if (seconds := next(waits, None)) is None:
                raise TimeoutError(self.limiter(table).why_no_room(table))
            self._room[table] = self._ask("wait_for_room", table, seconds)

    def _sample(
        self, count: int, table: str, timeout: float, sparse: bool = False
    ) -> Sample | PaddedSample:
        for seconds in _waits(timeout):
            self._waiting_samplers.append(None)
            try:
                drawn = self._ask("draw", count, table, seconds, sparse)
            finally:
                self._waiting_samplers.pop()
            if drawn is not None:
                info, leaves, mask = drawn
                info = SampleInfo(*map(_owned, info))
                data = self._known_layout(table).unpack(list(map(_owned, leaves)))
                return (
                    Sample(info, data) if mask is None else PaddedSample(info, data, _owned(mask))
                )
        raise TimeoutError(self.limiter(table).why_no_batch(table, count))

    def _can_sample(self, count: int, table: str) -> bool:
        return self.limiter(table).can_sample(count)

    def _mutate(self, table: str, keys: Keys, priorities: Floats, deletes: Keys) -> None:
        self._ask("mutate", table, keys, priorities, deletes)

    def _item_layout(self, table: str) -> ItemLayout | None:
        signature = self._signatures[table]
        declared = None if signature is None else ItemLayout.of(signature)
        return self._settled_layout(table) or declared

    def _known_layout(self, table: str) -> ItemLayout:
        return self._layouts.get(table) or super()._known_layout(table)

    def _settled_layout(self, table: str) -> ItemLayout | None:
        if table not in self._layouts and (settled := self._call("layout", table)()) is not None:
            self._layouts[table] = self._from_json(table, settled)
        return self._layouts.get(table)

    def _from_json(self, table: str, data: Mapping[str, Any]) -> ItemLayout:
        layout, signature = layout_from_json(data), self._signatures[table]
        assert layout is not None
        return layout if signature is None else with_classes_of(signature, layout)


class _ServedWriter(Writer):
    def __init__(self, replay: ServedReplay, rows_per_item: int) -> None:
        self._replay, self._rows_per_item = replay, rows_per_item

    def signature(self, table: str) -> NestedSpec:
        layout = self._replay._item_layout(self._replay._name(table))
        return None if layout is None else layout.spec

    def write(self, entries: Sequence[Entry]) -> None:
        self._replay._write(entries, self._rows_per_item)

    def end_episode(self) -> None:
        """It sends nothing, since an episode may be as short as one step."""

    def flush(self) -> None:
        self._replay.flush()


def _waits(timeout: float) -> Iterator[float]:
    """Short waits, for `timeout` seconds in all."""
    deadline, left = time.monotonic() + timeout, timeout
    while left > 0:
        yield min(left, _WAIT_SECONDS)
        left = deadline - time.monotonic()


def _owned(leaf: Any) -> Any:
    """The arrays of a message may be read-only, and lie in memory that others need."""
    return np.array(leaf) if isinstance(leaf, np.ndarray) else leaf
