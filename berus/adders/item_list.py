"""An adder's items without a table."""

from collections.abc import Sequence
from typing import Any

from berus.layout import array_specs
from berus.replay.base import Destination, Entry, Writer
from berus.replay.items import ItemLayout, Ref, Stack
from berus.types import NestedSpec


class ItemList(list[Any], Destination):
    """A list to give an adder in place of a replay. Each item is appended as NumPy values.

    Items are checked as a table checks them: against `signature`, or else against the adder's
    first item. With several `priority_fns`, an item is appended once for each table.
    """

    def __init__(self, *, signature: NestedSpec = None) -> None:
        super().__init__()
        self._signature = None if signature is None else array_specs(signature)

    def drain(self) -> list[Any]:
        """Returns the items so far, and empties the list."""
        items = list(self)
        self.clear()
        return items

    def make_writer(self, *, max_in_flight_items: int, rows_per_item: int) -> Writer:
        return _ListWriter(self)


class _ListWriter(Writer):
    def __init__(self, items: ItemList) -> None:
        self._items = items
        self._layout: ItemLayout | None = None

    def signature(self, table: str) -> NestedSpec:
        return self._items._signature

    def write(self, entries: Sequence[Entry]) -> None:
        layout = self._layout or ItemLayout.of(self._items._signature, entries[0][2])
        self._items += [
            layout.rebuild([(f if type(f) is Ref else Stack(f)).value for f in layout.split(item)])
            for _, _, item in entries
        ]
        self._layout = layout
