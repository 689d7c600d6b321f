"""Delivers an adder's items to a Reverb server, holding it back when the server is not ready."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence

import reverb

from berus.replay._base import Entry, Writer
from berus.replay._items import Fields, ItemLayout
from berus.replay._limiter import Limiter
from berus.replay._reverb_connection import Connection
from berus.replay._reverb_stream import Stream
from berus.types import NestedSpec

_POLL_MILLISECONDS = 20
_MAX_PENDING = 48
"""Reverb writes warnings to stderr from 50 pending items on."""


class ReverbWriter(Writer):
    def __init__(
        self,
        connection: Connection,
        max_in_flight_items: int,
        check_layout: Callable[[str, ItemLayout], None],
    ) -> None:
        self._connection = connection
        self._max_pending = min(max_in_flight_items, _MAX_PENDING)
        self._check_layout = check_layout
        self._lock = threading.RLock()  # A sampling thread flushes the writers of its replay.
        self._stream: Stream | None = None
        self._pending = 0
        self._limiters: dict[str, Limiter] = {}
        """The tables written to: their counts when last asked, plus the items sent since."""

    def signature(self, table: str) -> NestedSpec:
        layout = self._connection.layout(table)
        return None if layout is None else layout.spec

    def write(self, entries: Sequence[Entry]) -> None:
        connection = self._connection
        connection.check_open()
        with self._lock:
            layouts, accepted = connection.layouts, []
            for table, priority, item in entries:
                if table not in layouts:
                    layouts = {**layouts, table: ItemLayout.of(connection.signature(table), item)}
                    self._check_layout(table, layouts[table])
                accepted.append((table, priority, layouts[table].split(item)))
            for table, _, _ in accepted:
                if table not in self._limiters or not self._limiters[table].room():
                    self._wait_for_room(table)
            rows = max(_rows_needed(layouts[table], fields) for table, _, fields in accepted)
            if self._stream is None or rows > self._stream.rows:
                self._open(rows)
            elif self._pending >= self._max_pending:
                self._deliver()
            connection.layouts.update(layouts)
            self._send(accepted)

    def flush(self) -> None:
        with self._lock:
            self._deliver(unless_in_line=True)

    def end_episode(self) -> None:
        with self._lock:
            self.flush()
            if self._stream is not None and not self._pending:
                self._stream.end_episode()

    def in_line(self) -> bool:
        """Whether, after a flush, items are still waiting for room."""
        return self._pending > 0

    def __del__(self) -> None:
        with contextlib.suppress(Exception):
            if self._stream is not None and self._pending:
                self._stream.writer.flush(timeout_ms=1000)

    def _send(self, accepted: Sequence[tuple[str, float, Fields]]) -> None:
        assert self._stream is not None
        awaited = False
        for table, priority, fields in accepted:
            limiter = self._limiters[table]
            if self._pending >= _MAX_PENDING and limiter.room():
                self.flush()
            self._stream.send(table, priority, self._connection.layouts[table], fields)
            self._pending += 1
            limiter.size += 1
            limiter.inserts += 1
            # A learner in this thread may need these very items before it can sample at all.
            awaited = awaited or limiter.size <= limiter.min_size
        if awaited:
            self.flush()

    def _open(self, rows: int) -> None:
        self._deliver()
        # Items in an unfinished chunk are not sent, so nothing may depend on them arriving soon.
        awaited = any(
            limiter.high < math.inf or limiter.max_times_sampled
            for limiter in self._limiters.values()
        )
        chunk_length = 1 if awaited else max(self._max_pending, rows)
        rows = max(rows, 2 * self._stream.rows if self._stream else 8)
        self._stream = Stream(self._connection.client, rows, chunk_length)

    def _wait_for_room(self, table: str) -> None:
        deadline = time.monotonic() + self._connection.timeout
        self._deliver()
        while not (limiter := self._connection.limiters()[table]).room():
            if time.monotonic() > deadline:
                raise TimeoutError(limiter.why_no_room(table))
            time.sleep(0.002)
        self._limiters[table] = limiter

    def _deliver(self, *, unless_in_line: bool = False) -> None:
        """Waits for the server to confirm every item. One that times out still arrives later."""
        deadline = time.monotonic() + self._connection.timeout
        while self._stream is not None and self._pending:
            try:
                self._stream.writer.flush(timeout_ms=_POLL_MILLISECONDS)
                self._pending = 0
                return
            except reverb.errors.DeadlineExceededError:
                pass
            limiters = self._connection.limiters()
            full = [table for table in self._limiters if not limiters[table].room()]
            if full and unless_in_line:
                return
            if time.monotonic() > deadline:
                raise TimeoutError(
                    limiters[full[0]].why_no_room(full[0])
                    if full
                    else f"The Reverb server at {self._connection.address} has not confirmed "
                    f"{self._pending} items in {self._connection.timeout:g} seconds."
                )


def _rows_needed(layout: ItemLayout, fields: Fields) -> int:
    """A bound on the cells that one item takes from any one column: twice its longest field."""
    if not layout.stacked:
        return 2
    return 2 * max(len(field) for field in fields if type(field) is list)
