"""The embedded back end: tables in this process's memory, on NumPy."""

import functools
import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from berus.config import Count, Natural, checked
from berus.files import PathLike, numbered
from berus.layout import ArraySpec, Layout
from berus.replay.base import (
    DEFAULT_TIMEOUT,
    Entry,
    Floats,
    Keys,
    Prefill,
    Replay,
    Writer,
    checked_prefill,
    checked_tables,
)
from berus.replay.embedded.columns import Columns
from berus.replay.embedded.pool import Pool
from berus.replay.embedded.table import EmbeddedTable
from berus.replay.items import Fields, ItemLayout
from berus.replay.parts import Parts
from berus.replay.samples import PaddedSample, Sample
from berus.replay.snapshot import Snapshot
from berus.replay.stacks import least_bytes
from berus.replay.table import Table, check_fits
from berus.types import NestedSpec


class EmbeddedReplay(Replay):
    """Tables in this process. With a `seed`, the same calls give the same batches.

    Threads may share it. A call that is held back when no other thread exists raises at once.
    """

    holds_tables = True

    def __init__(
        self,
        tables: Table | Iterable[Table],
        *,
        seed: int | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        prefill: Prefill | None = None,
        restore: PathLike | None = None,
    ) -> None:
        self._pools: dict[tuple[ArraySpec, ...], Pool] = {}
        tables = checked_tables(tables, self._check_fits)
        super().__init__(timeout)
        items = checked_prefill(tables, prefill, restore)
        rngs = np.random.default_rng(checked("seed", seed, Natural | None)).spawn(len(tables))
        self._tables = {
            table.name: EmbeddedTable(table, rng, len(items[table.name]))
            for table, rng in zip(tables, rngs, strict=True)
        }
        self._layouts: dict[str, ItemLayout] = {}
        self._unlimited: set[str] = set()
        """Tables with a settled layout that never hold an insert back."""
        self._parts = Parts()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._waiters = 0
        if restore is not None:
            self._load(Snapshot.read(restore, "embedded", tables), Path(restore).parent)
        self._insert_all(items)

    def size(self, table: str | None = None) -> int:
        return self._tables[self._name(table)].limiter.size

    def can_insert(self, num_items: int = 1, table: str | None = None) -> bool:
        room = self._tables[self._name(table)].limiter.room()
        return bool(room >= checked("num_items", num_items, Count))

    def save(self, path: PathLike) -> None:
        self._save(path, lambda pools: pools)

    def restore(self, path: PathLike) -> None:
        saved = EmbeddedReplay([table.description for table in self._tables.values()], restore=path)
        with self._lock:
            self._pools, self._tables, self._parts = saved._pools, saved._tables, saved._parts
            self._layouts, self._unlimited = saved._layouts, saved._unlimited

    def save_in_parts(self, path: Path, kept: Collection[str]) -> list[str]:
        self._save(path, lambda pools: self._parts.write(pools, path.parent, kept))
        return self._parts.names

    def _save(self, path: PathLike, put_aside: Callable[[dict[str, Any]], Any]) -> None:
        with self._lock:
            for name in self._layouts:
                self._tables[name].columns.store_waiting()
            used = {pool: pool.in_use() for pool in self._pools.values()}
            pools = numbered(pool.save(np.flatnonzero(rows)) for pool, rows in used.items())
            arrays = {"pools": put_aside(pools)}
            renumber = {pool: rows.cumsum(dtype=np.uint32) - 1 for pool, rows in used.items()}
            tables = [table.save(renumber) for table in self._tables.values()]
            arrays["tables"] = numbered(arrays for _, arrays in tables)
            state = {"tables": dict(zip(self._tables, (state for state, _ in tables), strict=True))}
            layouts = {name: self._layouts.get(name) for name in self._tables}
            descriptions = [table.description for table in self._tables.values()]
            Snapshot(layouts, state, arrays).write(path, "embedded", descriptions)

    def _load(self, snapshot: Snapshot, folder: Path) -> None:
        layouts, state, arrays = snapshot
        for leaves in self._parts.read(arrays.get("pools", {}), folder).values():
            pool = Pool.load(leaves)
            self._pools[pool.leaves] = pool
        for number, (name, table_state) in enumerate(state["tables"].items()):
            if (layout := layouts[name]) is not None:
                self._settle(name, layout)
            self._tables[name].load(table_state, arrays["tables"][str(number)])

    def _names(self) -> Collection[str]:
        return self._tables

    def make_writer(self, *, max_in_flight_items: int, rows_per_item: int) -> Writer:
        return _EmbeddedWriter(self, rows_per_item)

    def _write(self, entries: Sequence[Entry], rows_per_item: int) -> None:
        with self._lock:
            layouts, accepted = self._layouts, []
            for name, priority, item in entries:
                if name not in layouts:
                    description = self._tables[self._name(name)].description
                    layouts = {**layouts, name: ItemLayout.of(description.signature, item)}
                    self._check_fits(description, layouts[name], rows_per_item)
                accepted.append((self._tables[name], layouts[name].split(item), priority))
            for table, _, _ in accepted:
                if table.limiter.high != math.inf:
                    self._wait_for_room(table)
            if layouts is not self._layouts:
                for name in sorted(layouts.keys() - self._layouts.keys()):
                    self._settle(name, layouts[name], rows_per_item)
            self._insert(accepted)

    def _insert(self, accepted: Iterable[tuple[EmbeddedTable, Fields, float]]) -> None:
        """Items for which there is no room become pending inserts."""
        for table, fields, priority in accepted:
            if table.limiter.high == math.inf:
                table.insert(fields, priority)
            else:
                table.pending.append((fields, priority))
                table.insert_pending()
        if self._waiters:
            self._changed.notify_all()

    def _sample(
        self, count: int, table: str, timeout: float, sparse: bool = False
    ) -> Sample | PaddedSample:
        source = self._tables[table]
        limiter = source.limiter
        with self._lock:
            if not limiter.can_sample(count) and not self._wait(
                lambda: limiter.can_sample(count), timeout
            ):
                raise TimeoutError(limiter.why_no_batch(table, count))
            sample = source.sample(count, sparse)
            if source.pending or self._waiters:
                source.insert_pending()
                self._changed.notify_all()
        return sample

    def sample_sparse(self, count: int, table: str) -> Sample | PaddedSample:
        return self._sample(count, table, self._timeout, sparse=True)

    def sparse_share(self, table: str) -> float:
        with self._lock:
            return self._tables[table].columns.sparse_share()

    def _can_sample(self, count: int, table: str) -> bool:
        return self._tables[table].limiter.can_sample(count)

    def _mutate(self, table: str, keys: Keys, priorities: Floats, deletes: Keys) -> None:
        with self._lock:
            self._tables[table].mutate(keys, priorities, deletes)
            if len(deletes):
                self._tables[table].insert_pending()
                self._changed.notify_all()

    def _item_layout(self, table: str) -> ItemLayout | None:
        signature = self._tables[table].description.signature
        return self._layouts.get(table) or (None if signature is None else ItemLayout.of(signature))

    def _settle(self, name: str, layout: ItemLayout, rows_per_item: int = 1) -> None:
        table = self._tables[name]
        check = functools.partial(self._check_fits, table.description, layout, rows_per_item)
        table.columns = Columns(layout, table.capacity, self._pool_for, check)
        self._layouts[name] = layout
        if table.limiter.high == math.inf:
            self._unlimited.add(name)

    def _check_fits(self, table: Table, layout: ItemLayout | None, rows_per_item: int = 1) -> None:
        """What could be a stack of frames counts as one frame, until its pool knows better."""

        def row_bytes(layout: Layout) -> int:
            pool = self._pools.get(tuple(layout.leaves))
            return pool.expected_row_bytes() if pool else sum(map(least_bytes, layout.leaves))

        check_fits(table, layout, rows_per_item, row_bytes)

    def _pool_for(self, layout: Layout) -> Pool:
        leaves = tuple(layout.leaves)
        if leaves not in self._pools:
            self._pools[leaves] = Pool.empty(layout)
        return self._pools[leaves]

    def _wait_for_room(self, table: EmbeddedTable) -> None:
        if not table.limiter.room() and not self._wait(
            lambda: table.limiter.room() > 0, self._timeout
        ):
            raise TimeoutError(table.limiter.why_no_room(table.description.name))

    def _wait(self, ready: Callable[[], bool], timeout: float) -> bool:
        # tf.data calls from threads of its own, which Python does not count.
        if [thread.ident for thread in threading.enumerate()] == [threading.get_ident()]:
            return False
        self._waiters += 1
        try:
            deadline = time.monotonic() + timeout
            while not self._changed.wait_for(ready, min(timeout, 0.1)):
                if time.monotonic() > deadline:
                    return False
            return True
        finally:
            self._waiters -= 1


class _EmbeddedWriter(Writer):
    def __init__(self, replay: EmbeddedReplay, rows_per_item: int) -> None:
        self._replay = replay
        self._rows_per_item = rows_per_item

    def signature(self, table: str) -> NestedSpec:
        layout = self._replay._item_layout(self._replay._name(table))
        return None if layout is None else layout.spec

    def write(self, entries: Sequence[Entry]) -> None:
        replay = self._replay
        if len(entries) == 1:  # Nearly every step of an actor comes this way.
            [(name, priority, item)] = entries
            with replay._lock:
                if name in replay._unlimited and not replay._waiters:
                    return replay._tables[name].insert(replay._layouts[name].split(item), priority)
        return replay._write(entries, self._rows_per_item)
