"""Refuses a table that cannot fit in this machine."""

from berus.errors import UsageError
from berus.machine import machine_memory
from berus.replay.items import ItemLayout
from berus.replay.table import Table

_BOOKKEEPING_BYTES = 64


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
