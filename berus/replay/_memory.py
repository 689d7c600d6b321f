"""Refuses a table that cannot fit in this machine."""

import contextlib
from pathlib import Path

import psutil

from berus._errors import UsageError
from berus.replay._items import ItemLayout
from berus.replay._table import Table

_BOOKKEEPING_BYTES = 64
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_fits(table: Table, layout: ItemLayout | None, rows_per_item: int = 1) -> None:
    """Raises if the least that a full table could take is more than the machine has.

    Items may share values, so fields with one layout count once, and a sequence counts as
    `rows_per_item` rows: those that it does not share with the sequence before it.
    """
    item_bytes = _BOOKKEEPING_BYTES
    if layout is not None:
        layouts = {column.layout for column in layout.columns}
        item_bytes += rows_per_item * sum(layout.nbytes for layout in layouts)
    needed, available = table.max_size * item_bytes, machine_memory()
    if needed > available:
        raise UsageError(
            f"Table {table.name!r} needs at least {needed / 1e9:,.1f} GB for {table.max_size:,} "
            f"items of {item_bytes:,} bytes, but this machine has {available / 1e9:,.1f} GB. "
            f"At most {available // item_bytes:,} items could fit."
        )


def machine_memory() -> int:
    limits = [int(psutil.virtual_memory().total)]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)
