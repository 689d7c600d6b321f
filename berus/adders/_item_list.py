"""An adder's items without a table."""

from collections.abc import Sequence
from typing import Any

from berus.replay._base import Destination, Entry, Writer
from berus.replay._items import resolve
from berus.types import NestedSpec


class ItemList(list[Any], Destination):
    """A list to give an adder in place of a replay. Each item is appended as NumPy values.

    With several `priority_fns`, an item is appended once for each table.
    """

    def drain(self) -> list[Any]:
        """Returns the items so far, and empties the list."""
        items = list(self)
        self.clear()
        return items

    def _writer(self, *, max_in_flight_items: int, rows_per_item: int) -> Writer:
        return _ListWriter(self)


class _ListWriter(Writer):
    def __init__(self, items: ItemList) -> None:
        self._items = items

    def signature(self, table: str) -> NestedSpec:
        return None

    def write(self, entries: Sequence[Entry]) -> None:
        self._items += [resolve(item) for _, _, item in entries]
