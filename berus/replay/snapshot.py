"""The file that `Replay.save` writes: the tables' descriptions, and one back end's contents."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from berus.errors import UsageError
from berus.files import Format, PathLike
from berus.layout import Layout, keys_of, named_leaves, spec_from_json, spec_to_json
from berus.replay.items import Column, ItemLayout
from berus.replay.table import Table, settings_of
from berus.types import NestedSpec

_FORMAT = Format("berus-replay", 2)


class Snapshot(NamedTuple):
    layouts: Mapping[str, ItemLayout | None]
    state: dict[str, Any]
    """The back end's own JSON data."""
    arrays: dict[str, Any]

    def write(self, path: PathLike, backend: str, tables: Sequence[Table]) -> None:
        described = [
            {"settings": settings_of(table), "layout": layout_to_json(self.layouts[table.name])}
            for table in tables
        ]
        content = {"backend": backend, "tables": described, "state": self.state}
        _FORMAT.write_archive(path, content, self.arrays)

    @classmethod
    def read(cls, path: PathLike, backend: str, tables: Sequence[Table]) -> "Snapshot":
        """Refuses a file whose tables differ from `tables`, rather than let either side win."""
        content, arrays = _FORMAT.read_archive(path)
        if content["backend"] != backend:
            raise UsageError(
                f"{path} was saved by the {content['backend']} back end; only that can restore it."
            )
        saved = {table["settings"]["name"]: table for table in content["tables"]}
        if set(saved) != {table.name for table in tables}:
            names = sorted(table.name for table in tables)
            raise UsageError(f"{path} holds the tables {sorted(saved)}, not {names}.")
        layouts = {name: layout_from_json(table["layout"]) for name, table in saved.items()}
        for table in tables:
            before, now = dict(saved[table.name]["settings"]), settings_of(table)
            layout = layouts[table.name]
            if layout is not None and table.signature is not None:
                before.update(named_leaves(layout.spec, "signature"))
                now.update(named_leaves(table.signature, "signature"))
            changes = [
                f"{key} was {before.get(key)} and is now {now.get(key)}"
                for key in {**before, **now}
                if before.get(key) != now.get(key)
            ]
            if changes:
                raise UsageError(f"Table {table.name!r} differs from {path}: {'; '.join(changes)}.")
            if layout is not None and table.signature is not None:
                layouts[table.name] = with_classes_of(table.signature, layout)
        return cls(layouts, content["state"], arrays)


def with_classes_of(signature: NestedSpec, layout: ItemLayout) -> ItemLayout:
    """A file can only name a named tuple's class, but a signature has the class itself."""
    pairs = zip(layout.columns, keys_of(signature), strict=True)
    columns = [Column.declared(old.name, signature[key], old.stacked) for old, key in pairs]
    return ItemLayout(columns, signature)


def layout_to_json(layout: ItemLayout | None) -> dict[str, Any] | None:
    if layout is None:
        return None
    columns = [
        {**column._asdict(), "layout": spec_to_json(column.layout.spec)}
        for column in layout.columns
    ]
    return {"item": spec_to_json(layout.spec), "columns": columns}


def layout_from_json(data: Mapping[str, Any] | None) -> ItemLayout | None:
    if data is None:
        return None
    columns = [
        Column(**{**column, "layout": Layout.of_spec(spec_from_json(column["layout"]))})
        for column in data["columns"]
    ]
    return ItemLayout(columns, spec_from_json(data["item"]))
