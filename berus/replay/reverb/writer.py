"""Delivers an adder's items to a Reverb server, holding it back when the server is not ready."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence

import reverb

from berus.machine import without_native_logs
from berus.replay.base import Entry, Writer
from berus.replay.items import Fields, ItemLayout
from berus.replay.limiter import Limiter
from berus.replay.reverb.connection import Connection, pause
from berus.replay.reverb.stream import Stream
from berus.types import NestedSpec

_POLL_MILLISECONDS = 20
_MAX_PENDING = 48
"""Reverb writes warnings to stderr from 50 pending items on."""

_blocked_writers: set["ReverbWriter"] = set()
"""Writers with items that wait for room.

This keeps them alive after their adders are gone, since a closed stream drops what it holds.
"""


class ReverbWriter(Writer):
    def __init__(
        self,
        connection: Connection,
        max_in_flight_items: int,
        check_layout: Callable[[str, ItemLayout], None],
        is_local: bool,
    ) -> None:
        """`is_local` says that its replay is the one that started the server."""
        self._is_local = is_local
        self._connection = connection
        self._max_pending = min(max_in_flight_items, _MAX_PENDING)
        self._check_layout = check_layout
        # A sampling thread flushes this writer, so it must never wait for room with the lock held.
        self._lock = threading.RLock()
        self._stream: Stream | None = None
        self._pending = 0
        self._flushes = False
        self._limiters: dict[str, Limiter] = {}
        """The tables written to: their counts when last asked, plus the items sent since."""

    def signature(self, table: str) -> NestedSpec:
        layout = self._connection.layout(table)
        return None if layout is None else layout.spec

    def write(self, entries: Sequence[Entry]) -> None:
        connection = self._connection
        connection.check_open()
        layouts, accepted = connection.layouts, []
        for table, priority, item in entries:
            if table not in layouts:
                layouts = {**layouts, table: ItemLayout.of(connection.signature(table), item)}
                self._check_layout(table, layouts[table])
            accepted.append((table, priority, layouts[table], layouts[table].split(item)))
        rows = 0
        for table, _, layout, fields in accepted:
            if table not in self._limiters or not self._limiters[table].room():
                self._wait_for_room(table)
            rows = max(rows, _rows_needed(layout, fields))
        if self._stream is None or rows > self._stream.rows:
            self._open(rows, any(layout.stacked for _, _, layout, _ in accepted))
        elif self._pending >= self._max_pending:
            self._deliver()
        if layouts is not connection.layouts:
            connection.layouts.update(layouts)
        with self._lock:
            if self._pending + len(accepted) <= _MAX_PENDING:
                self._send(accepted)
                return
            with without_native_logs():
                self._send(accepted)
                self.flush()

    def flush(self) -> None:
        self._deliver(unless_full=True)

    def end_episode(self) -> None:
        if self._is_local and self._limiters.keys() <= self._connection.packings.keys():
            return  # Packed items refer to no cells, and every read in this process flushes.
        self.flush()
        with self._lock:
            if self._stream is not None and not self._pending:
                self._stream.end_episode()

    def has_pending_inserts(self) -> bool:
        """Whether, after a flush, items are still waiting for room."""
        return self._pending > 0

    def abandon(self) -> None:
        """Drops the stream, which would otherwise go on calling a server that has stopped."""
        with self._lock:
            if self._stream is not None:
                self._stream.writer.close()
            self._stream, self._pending, self._limiters = None, 0, {}
            _blocked_writers.discard(self)

    def __del__(self) -> None:
        with contextlib.suppress(Exception):
            if self._stream is not None and self._pending:
                self._stream.flush(timeout_ms=1000)

    def _send(self, accepted: Sequence[tuple[str, float, ItemLayout, Fields]]) -> None:
        assert self._stream is not None
        awaited = self._flushes
        for table, priority, layout, fields in accepted:
            limiter = self._limiters[table]
            if self._pending >= _MAX_PENDING and limiter.room():
                self.flush()
            if packing := self._connection.packings.get(table):
                self._stream.send_packed(table, priority, packing.pack(fields, layout.stacked))
            else:
                self._stream.send(table, priority, layout, fields)
            self._pending += 1
            limiter.size += 1
            limiter.inserts += 1
            # A learner in this thread may need these very items before it can sample at all.
            awaited = awaited or limiter.size <= limiter.min_size
        if awaited:
            self.flush()

    def _open(self, rows: int, sequences: bool) -> None:
        self._deliver()
        # Items in an unfinished chunk are not sent, so nothing may depend on them arriving soon.
        awaited = any(
            limiter.high < math.inf or limiter.max_times_sampled
            for limiter in self._limiters.values()
        )
        # Sequences keep their long chunks, which compress well, and end them with a flush.
        self._flushes = awaited and sequences
        chunk_length = 1 if awaited and not sequences else max(self._max_pending, rows)
        rows = max(rows, 2 * self._stream.rows if self._stream else 8)
        self._stream = Stream(self._connection.client, rows, chunk_length)

    def _wait_for_room(self, table: str) -> None:
        start = time.monotonic()
        self._deliver()
        while not (limiter := self._connection.limiters()[table]).room():
            if time.monotonic() - start > self._connection.timeout:
                raise TimeoutError(limiter.why_no_room(table))
            pause(start)
        self._limiters[table] = limiter

    def _deliver(self, *, unless_full: bool = False) -> None:
        """Waits for the server to confirm every item. One that times out still arrives later."""
        deadline = time.monotonic() + self._connection.timeout
        while not self._confirmed():
            limiters = self._connection.limiters()
            full = [table for table in list(self._limiters) if not limiters[table].room()]
            if full and unless_full:
                _blocked_writers.add(self)
                return
            if time.monotonic() > deadline:
                raise TimeoutError(
                    limiters[full[0]].why_no_room(full[0])
                    if full
                    else f"The Reverb server at {self._connection.address} has not confirmed "
                    f"{self._pending} items in {self._connection.timeout:g} s."
                )

    def _confirmed(self) -> bool:
        with self._lock:
            if self._stream is not None and self._pending:
                try:
                    self._stream.flush(timeout_ms=_POLL_MILLISECONDS)
                except reverb.errors.DeadlineExceededError:
                    return False
                except RuntimeError as error:
                    raise ConnectionError(
                        f"The Reverb server at {self._connection.address} stopped taking items: "
                        f"{error}"
                    ) from error
                self._pending = 0
            _blocked_writers.discard(self)
        return True


def _rows_needed(layout: ItemLayout, fields: Fields) -> int:
    """A bound on the cells that one item takes from any one column: twice its longest field."""
    if not layout.stacked:
        return 2
    return 2 * max(len(field) for field in fields if type(field) is list)
