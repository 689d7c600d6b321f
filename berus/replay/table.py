"""The description of a table, the same for both back ends."""

import dataclasses
import math
import typing
from collections.abc import Callable
from typing import Any, Literal

from berus.config import Count, Natural, NonNegative, Positive, checked
from berus.errors import UsageError
from berus.layout import Layout, array_specs
from berus.machine import machine_memory
from berus.replay.items import ItemLayout
from berus.types import NestedSpec

DEFAULT_PRIORITY_TABLE = "priority_table"
"""The name of a table that is given none, as in Acme."""

_BOOKKEEPING_BYTES = 64

Selection = Literal["uniform", "prioritized", "fifo", "lifo", "min_priority", "max_priority"]


@dataclasses.dataclass(frozen=True)
class Table:
    """What a table holds, how it picks items, and when it lets them in and out."""

    name: str = DEFAULT_PRIORITY_TABLE
    _: dataclasses.KW_ONLY
    max_size: Count = 1_000_000
    """Items held. One more makes the remover pick an item to evict, which may be the new one."""
    sampler: Selection = "uniform"
    remover: Selection = "fifo"
    priority_exponent: NonNegative = 1.0
    """`prioritized` picks an item in proportion to its priority to this power."""
    min_size: Count = 1
    """Items needed before any can be sampled."""
    max_times_sampled: Natural = 0
    """An item leaves after this many draws; 0 means never."""
    samples_per_insert: Positive | None = None
    """Holds back whichever side gets ahead of this ratio of items drawn to items inserted."""
    error_buffer: Positive | None = None
    """How many draws either side may be ahead. It must be at least the batch size."""
    block_when_full: bool = False
    """Makes inserts wait for room instead of evicting, as in a queue."""
    signature: NestedSpec = None
    """The spec of an item, from an adder's `item_spec` or `signature`; else the first item's."""

    def __post_init__(self) -> None:
        hints = typing.get_type_hints(Table, include_extras=True)
        for field in dataclasses.fields(self):
            value = checked(field.name, getattr(self, field.name), hints[field.name])
            object.__setattr__(self, field.name, value)
        if self.signature is not None:
            object.__setattr__(self, "signature", array_specs(self.signature))
        if not isinstance(self.name, str) or not self.name:
            raise UsageError(f"name is {self.name!r}, but a table's name must be some text.")
        if self.min_size > self.max_size:
            raise UsageError(
                f"min_size is {self.min_size}, but max_size is {self.max_size}, "
                "so the table could never be sampled."
            )
        self._check_ratio()
        if self.block_when_full and (self.max_times_sampled, self.min_size) != (1, 1):
            raise UsageError("block_when_full needs max_times_sampled=1 and min_size=1.")

    def _check_ratio(self) -> None:
        ratio, buffer = self.samples_per_insert, self.error_buffer
        if ratio is None and buffer is None:
            return
        if ratio is None or buffer is None:
            raise UsageError("samples_per_insert and error_buffer must be given together.")
        if self.block_when_full:
            raise UsageError("block_when_full cannot be combined with samples_per_insert.")
        if buffer < max(1, ratio):
            raise UsageError(
                f"error_buffer is {buffer}, but it must be at least {max(1, ratio)} "
                "(samples_per_insert, or 1), or both sides could block at once."
            )
        if 0 < self.max_times_sampled < ratio:
            raise UsageError(
                f"samples_per_insert is {ratio}, but max_times_sampled lets each item be drawn "
                f"only {self.max_times_sampled} times."
            )

    @classmethod
    def queue(
        cls,
        name: str = DEFAULT_PRIORITY_TABLE,
        max_size: int = 1_000_000,
        *,
        signature: NestedSpec = None,
    ) -> "Table":
        """A table that gives each item once, in order, and makes inserts wait when it is full."""
        return cls(
            name,
            max_size=max_size,
            sampler="fifo",
            max_times_sampled=1,
            block_when_full=True,
            signature=signature,
        )


def settings_of(table: Table) -> dict[str, Any]:
    """Everything but the signature, as JSON data."""
    fields = dataclasses.fields(table)
    return {field.name: getattr(table, field.name) for field in fields if field.name != "signature"}


def check_priority(priority: Any, table: str) -> float:
    """Reverb hangs on a negative priority and miscounts with an infinite one."""
    try:
        number = float(priority)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(
            f"The priority for table {table!r} is {priority}; it must be one finite number, "
            "0 or more."
        )
    return number


def check_fits(
    table: Table,
    layout: ItemLayout | None,
    rows_per_item: int = 1,
    row_bytes: Callable[[Layout], int] = lambda layout: layout.nbytes,
) -> None:
    """Raises if the least that a full table could take is more than the machine has.

    Items may share values, so fields with one layout count once, and a sequence counts as
    `rows_per_item` rows: those that it does not share with the sequence before it.
    """
    item_bytes = _BOOKKEEPING_BYTES
    if layout is not None:
        layouts = {column.layout for column in layout.columns}
        item_bytes += rows_per_item * sum(map(row_bytes, layouts))
    needed, available = table.max_size * item_bytes, machine_memory()
    if needed > available:
        raise UsageError(
            f"Table {table.name!r} needs at least {needed / 1e9:,.1f} GB for {table.max_size:,} "
            f"items of {item_bytes:,} bytes, but this machine has {available / 1e9:,.1f} GB. "
            f"At most {available // item_bytes:,} items could fit."
        )
