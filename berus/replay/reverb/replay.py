"""The Reverb back end."""

import threading
import time
import weakref
from collections.abc import Iterable, Mapping

from berus.config import Count, checked
from berus.errors import UsageError
from berus.files import PathLike, numbered
from berus.machine import without_native_logs
from berus.replay.base import Floats, Keys, Prefill, Replay, Writer, checked_prefill, checked_tables
from berus.replay.items import ItemLayout
from berus.replay.limiter import Limiter
from berus.replay.reverb.connection import Connection, pause
from berus.replay.reverb.packing import Packing
from berus.replay.reverb.sampler import Sampler
from berus.replay.reverb.server import Server
from berus.replay.reverb.writer import ReverbWriter
from berus.replay.samples import PaddedSample, Sample
from berus.replay.snapshot import Snapshot
from berus.replay.table import Table, check_fits


class ReverbReplay(Replay):
    """The tables of a Reverb server. Every read first delivers what this replay's adders hold."""

    def __init__(self, server_address: str, timeout: float) -> None:
        super().__init__(timeout)
        self.server_address = server_address
        self._connection = Connection(server_address, self._timeout)
        self._writers: weakref.WeakSet[ReverbWriter] = weakref.WeakSet()
        self._writers_lock = threading.Lock()
        self._samplers: dict[str, Sampler] = {}

    def size(self, table: str | None = None) -> int:
        return self.limiter(table).size

    def can_insert(self, num_items: int = 1, table: str | None = None) -> bool:
        room = self.limiter(table).room()
        return bool(room >= checked("num_items", num_items, Count))

    def limiter(self, table: str | None = None) -> Limiter:
        """The table's rate limiter as the server has it, with the counts of inserts and samples."""
        name = self._name(table)
        self._flush()
        return self._connection.limiters()[name]

    def save(self, path: PathLike) -> None:
        raise UsageError("Only the replay that started a Reverb server can save its tables.")

    def close(self) -> None:
        try:
            self._flush()
        finally:
            with self._writers_lock:
                self._writers.clear()
            self._connection.close()

    def _names(self) -> list[str]:
        return self._connection.names()

    def make_writer(self, *, max_in_flight_items: int, rows_per_item: int) -> Writer:
        writer = ReverbWriter(
            self._connection,
            max_in_flight_items,
            lambda table, layout: self._check_layout(table, layout, rows_per_item),
            self.holds_tables,
        )
        with self._writers_lock:
            self._writers.add(writer)
        return writer

    def _check_layout(self, table: str, layout: ItemLayout, rows_per_item: int) -> None:
        """The memory of a server elsewhere is unknown."""

    def _sample(self, count: int, table: str, timeout: float) -> Sample | PaddedSample:
        start = time.monotonic()
        while True:
            limiter = self.limiter(table)
            if self._ready(count, table, limiter) and (sample := self._attempt(count, table)):
                return sample
            if time.monotonic() - start > timeout:
                raise TimeoutError(limiter.why_no_batch(table, count))
            pause(start)

    def _attempt(self, count: int, table: str) -> Sample | PaddedSample | None:
        return self._sampler(table).attempt(count)

    def _sampler(self, table: str) -> Sampler:
        return self._samplers.get(table) or self._samplers.setdefault(
            table, Sampler(self._connection, table, self._known_layout(table))
        )

    def _can_sample(self, count: int, table: str) -> bool:
        return self._ready(count, table, self.limiter(table))

    def _ready(self, count: int, table: str, limiter: Limiter) -> bool:
        held = len(self._samplers[table].held) if table in self._samplers else 0
        return count <= held or limiter.can_sample(count - held)

    def _mutate(self, table: str, keys: Keys, priorities: Floats, deletes: Keys) -> None:
        self._flush()
        updates = dict(zip(keys.tolist(), priorities.tolist(), strict=True))
        client = self._connection.client
        self._connection.call(lambda: client.mutate_priorities(table, updates, deletes.tolist()))

    def _item_layout(self, table: str) -> ItemLayout | None:
        return self._connection.layout(table)

    def _flush(self) -> None:
        for writer in self._live_writers():
            writer.flush()

    def _live_writers(self) -> list[ReverbWriter]:
        with self._writers_lock:
            return list(self._writers)


class OwnedReverbReplay(ReverbReplay):
    """Starts its own server, and stops it on `close`."""

    holds_tables = True

    def __init__(
        self,
        tables: Table | Iterable[Table],
        *,
        timeout: float,
        prefill: Prefill | None,
        restore: PathLike | None,
        allow_remote: bool,
        packed: bool,
    ) -> None:
        self._tables = {table.name: table for table in checked_tables(tables)}
        tables = list(self._tables.values())
        items = checked_prefill(tables, prefill, restore)
        names = [table.name for table in tables if packed and Packing.suits(table.signature)]
        saved = Snapshot({}, {"packed": names}, {})
        if restore is not None:
            saved = Snapshot.read(restore, "reverb", tables)
        prefilled = {name: len(table_items) for name, table_items in items.items()}
        self._allow_remote, self._packings = allow_remote, _packings_in(saved, self._tables)
        self._serve(saved, prefilled, None)
        try:
            super().__init__(f"localhost:{self._server.port}", timeout)
            # The server would give back look-alikes of the named tuples in a signature.
            self._connection.signatures = {table.name: table.signature for table in tables}
            self._connection.packings = self._packings
            self._take_up(saved)
            self._insert_all(items)
        except BaseException:
            self._stop()
            raise

    def restore(self, path: PathLike) -> None:
        """Reverb restores only as it starts, so a new server takes over the address."""
        self._connection.check_open()
        saved = Snapshot.read(path, "reverb", list(self._tables.values()))
        if set(saved.state.get("packed", ())) != set(self._packings):
            raise UsageError(
                f"The tables in {path} are packed otherwise than these, and clients may be "
                "connected. Pass the file as `restore` to make_replay instead."
            )
        self._flush()
        for writer in self._live_writers():
            writer.abandon()
        self._stop()
        self._serve(saved, dict.fromkeys(self._tables, 0), self._server.port)
        self._take_up(saved)
        self._connection.limiters()  # It waits for the client to find the new server.

    def save(self, path: PathLike) -> None:
        self._connection.check_open()
        self._flush()
        if any(writer.has_pending_inserts() for writer in self._live_writers()):
            raise UsageError(
                "Inserts into a full table are pending, and Reverb cannot save those. "
                "Sample from the table first."
            )
        layouts = {name: self._connection.layouts.get(name) for name in self._tables}
        held = numbered(numbered(map(numbered, s.held)) for s in self._samplers.values())
        with self._server.checkpoint_files() as files:
            state = {"held": list(self._samplers), "packed": list(self._packings)}
            arrays = {"checkpoint": files, "held": held}
            Snapshot(layouts, state, arrays).write(path, "reverb", list(self._tables.values()))

    def close(self) -> None:
        writers = self._live_writers()
        try:
            super().close()
        finally:
            for writer in writers:
                writer.abandon()
            self._stop()
            self.is_closed = True

    def _serve(self, saved: Snapshot, prefilled: Mapping[str, int], port: int | None) -> None:
        tables, files = list(self._tables.values()), saved.arrays.get("checkpoint", {})
        self._server = Server(tables, prefilled, self._packings, files, self._allow_remote, port)
        self._stop = weakref.finalize(self, self._server.stop)

    def _take_up(self, saved: Snapshot) -> None:
        self._connection.layouts = {name: x for name, x in saved.layouts.items() if x}
        self._samplers = {}
        for number, items_held in saved.arrays.get("held", {}).items():
            sampler = self._sampler(saved.state["held"][int(number)])
            sampler.held = [list(item.values()) for item in items_held.values()]

    def _check_layout(self, table: str, layout: ItemLayout, rows_per_item: int) -> None:
        check_fits(self._tables[table], layout, rows_per_item)

    def _attempt(self, count: int, table: str) -> Sample | PaddedSample | None:
        with without_native_logs():
            return super()._attempt(count, table)


def _packings_in(saved: Snapshot, tables: Mapping[str, Table]) -> dict[str, Packing]:
    """A saved table stays as it was, packed or not."""
    for name in (names := saved.state.get("packed", ())):
        if tables[name].signature is None:
            raise UsageError(f"The saved table {name!r} is packed, so give it its signature.")
    return {name: Packing(tables[name].signature) for name in names}
