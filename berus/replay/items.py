"""Items as adders make them: fields that refer to values held once, or that were computed."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from berus.errors import Mismatch
from berus.layout import (
    ArraySpec,
    Layout,
    Leaves,
    children,
    is_nest,
    keys_of,
    label,
    rebuilder,
    unpacker,
)
from berus.types import NestedArray, NestedSpec


class Ref:
    """A checked copy of one value. However many items refer to it, a table stores it once."""

    __slots__ = ("__weakref__", "converted", "generation", "layout", "leaves", "location", "owner")

    # Who stored the value, and where. The generation tells whether that row has been reused since.
    owner: object
    location: Any
    generation: int
    converted: "Ref"

    def __init__(self, layout: Layout, leaves: Leaves) -> None:
        self.layout = layout
        self.leaves = leaves
        self.owner = None

    @property
    def value(self) -> NestedArray:
        """A copy of the value, as NumPy arrays."""
        return self.layout.arrays(self.leaves)

    def in_layout(self, layout: Layout) -> "Ref":
        if layout is self.layout:
            return self
        if not hasattr(self, "converted") or self.converted.layout is not layout:
            self.converted = Ref(layout, layout.pack(self.layout.unpack(self.leaves)))
        return self.converted

    def __repr__(self) -> str:
        return f"Ref({self.value!r})"


class Stack:
    """References that are stacked along a new first axis when the item is read."""

    __slots__ = ("refs",)

    def __init__(self, refs: Iterable[Ref]) -> None:
        self.refs = list(refs)
        if not self.refs or any(type(ref) is not Ref for ref in self.refs):
            raise ValueError("A Stack takes one or more references, such as step.observation.")

    @property
    def value(self) -> NestedArray:
        """A copy of the values, stacked."""
        layout = self.refs[0].layout
        columns = zip(*(ref.in_layout(layout).leaves for ref in self.refs), strict=True)
        return layout.arrays(list(columns))


def resolve(item: Any) -> NestedArray:
    """`item` with a value in location of each reference."""
    if type(item) in (Ref, Stack):
        return item.value
    if is_nest(item):
        return rebuilder(item)([resolve(item[key]) for key in keys_of(item)])
    return item


class Column(NamedTuple):
    """One top-level field of a table's items."""

    name: str
    layout: Layout
    """The layout of the field or, if it is stacked, of one of its rows."""
    stacked: bool = False
    length: int | None = None
    """The rows that a stacked field must have, if that is fixed."""

    @property
    def ragged(self) -> bool:
        return self.stacked and self.length is None and bool(self.layout.leaves)

    @property
    def spec(self) -> NestedSpec:
        if not self.stacked:
            return self.layout.spec
        return self.layout.unpack([leaf.stacked(self.length) for leaf in self.layout.leaves])

    @classmethod
    def declared(cls, name: str, spec: NestedSpec, stacked: bool) -> "Column":
        """The column that `spec` describes. `stacked` says that a fixed first axis is time."""
        lengths = {leaf.shape[0] if leaf.shape else 0 for leaf in tree.flatten(spec)}
        if lengths == {None} or (stacked and len(lengths) == 1 and 0 not in lengths):
            rows = Layout.of_spec(tree.map_structure(ArraySpec.unstacked, spec))
            return cls(name, rows, True, lengths.pop())
        return cls(name, Layout.of_spec(spec))

    @classmethod
    def inferred(cls, name: str, field: Any) -> "Column":
        if type(field) is Stack:
            return cls(name, field.refs[0].layout, bool(field.refs[0].layout.leaves))
        return cls(name, field.layout if type(field) is Ref else Layout.of_value(resolve(field)))

    def conform(self, field: Any) -> Ref | list[Ref]:
        """`field` as a reference in this column's layout, or one per row. Raises `Mismatch`."""
        layout = self.layout
        if not self.stacked:
            if type(field) is Ref:
                return field.in_layout(layout)
            return Ref(layout, layout.pack(resolve(field)))
        if type(field) is Stack:
            rows = [ref if ref.layout is layout else ref.in_layout(layout) for ref in field.refs]
        else:
            rows = [Ref(layout, layout.pack(row)) for row in _unstack(resolve(field))]
        if self.length not in (None, len(rows)):
            raise Mismatch(
                f"has {len(rows)} rows; the table's signature says {self.length}. "
                "For items of different lengths, make it with sequence_length=None."
            )
        return rows


Fields = list[Any]
"""An item taken apart: for each column a `Ref`, or a list of them if the column is stacked."""


def leaves_of(fields: Fields) -> list[Any]:
    """The arrays of an item that was taken apart."""
    return list(tree.flatten([(f if type(f) is Ref else Stack(f)).value for f in fields]))


class ItemLayout:
    """The columns of a table."""

    def __init__(self, columns: Sequence[Column], like: Any) -> None:
        """`like` is any nest whose top level is that of an item."""
        self.columns = list(columns)
        self.rebuild = rebuilder(like)
        self.spec = self.rebuild([column.spec for column in columns])
        self.unpack = unpacker(self.spec)
        self.ragged = any(column.ragged for column in columns)
        self.stacked = any(column.stacked for column in columns)
        self._kind = type(self.spec) if hasattr(self.spec, "_fields") else None
        self._plain = list(enumerate(None if c.stacked else c.layout for c in columns))

    @classmethod
    def of(cls, signature: NestedSpec, item: Any = None) -> "ItemLayout":
        """The layout of a table with this signature, or this first item, or both."""
        like = item if signature is None else signature
        if not is_nest(like) or not like:
            raise ValueError("An item must be a named tuple, tuple or dict of one or more fields.")
        try:
            fields = [None] * len(like) if item is None else children(item, like)
        except Mismatch as error:
            raise error.within("The item") from None
        # A signature alone does not say that an axis is time, but the shape of this field does.
        sequences = bool(getattr(getattr(signature, "start_of_episode", None), "shape", ()))
        columns = []
        for key, field in zip(keys_of(like), fields, strict=True):
            name = label(like, key)[1:] if hasattr(like, "_fields") else f"item{label(like, key)}"
            try:
                if signature is None:
                    columns.append(Column.inferred(name, field))
                else:
                    stacked = sequences or type(field) is Stack
                    columns.append(Column.declared(name, signature[key], stacked))
            except Mismatch as error:
                raise error.within(name) from None
            if any(None in leaf.shape for leaf in columns[-1].layout.leaves):
                raise ValueError(f"In the signature of {name}, only the first axis may be None.")
        if not any(column.layout.leaves for column in columns):
            raise ValueError("An item must hold at least one array.")
        # Reverb's signatures come back with look-alike classes; the adder's own is nicer to have.
        return cls(columns, item if hasattr(item, "_fields") else like)

    def split(self, item: Any) -> Fields:
        """Checks `item` and takes it apart."""
        try:
            fields = list(item if type(item) is self._kind else children(item, self.spec))
        except Mismatch as error:
            raise error.within("The item") from None
        for index, layout in self._plain:
            field = fields[index]
            if type(field) is not Ref or field.layout is not layout:
                try:
                    fields[index] = self.columns[index].conform(field)
                except Mismatch as error:
                    raise error.within(self.columns[index].name) from None
        return fields


def _unstack(value: NestedArray) -> list[NestedArray]:
    leaves = [np.asarray(leaf) for leaf in tree.flatten(value)]
    lengths = {len(leaf) if leaf.ndim else 0 for leaf in leaves}
    if len(lengths) != 1 or 0 in lengths:
        raise Mismatch("has no time axis; expected one or more rows.")
    return [tree.unflatten_as(value, list(row)) for row in zip(*leaves, strict=True)]
