"""Saves a large array again and again by writing only its new rows, to *parts* beside the file.

A part never changes once it is written. The replay's file says which part holds each row, so an
earlier file stays whole for as long as its parts are there.
"""

import uuid
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from berus.files import Format, Selected

PART_FILES = f"replay-part-{'[0-9a-f]' * 16}.npz"
"""The pattern of their names."""

_FORMAT = Format("berus-replay-part", 1)
_LEAST_ARRAY_BYTES = 16 * 2**20
_LEAST_ROW_BYTES = 64
_MOST_PART_BYTES = 32 * 2**20
_LEAST_PART_BYTES = 2**20
"""The rows of a smaller part, or of one that is more than half outdated, are written again."""
_UNSAVED = -1


class _Saved(NamedTuple):
    """Where the rows of one array are. The arrays have an entry for each row."""

    row_shape: tuple[int, ...]
    names: list[str]
    lengths: list[int]
    part: Any
    position: Any
    version: Any


class Parts:
    """Remembers, from one save to the next, which rows are in parts already."""

    def __init__(self) -> None:
        self._saved: dict[str, _Saved] = {}

    @property
    def names(self) -> list[str]:
        """The parts that the latest file refers to."""
        return [name for saved in self._saved.values() for name in saved.names]

    def write(self, arrays: Mapping[str, Any], folder: Path, kept: Collection[str]) -> Any:
        """`arrays`, with the large ones moved to parts. Those in `kept` are there to refer to."""
        saved: dict[str, _Saved] = {}

        def visit(value: Any, path: str) -> Any:
            if isinstance(value, Mapping):
                return {name: visit(inner, f"{path}/{name}") for name, inner in value.items()}
            if not isinstance(value, Selected) or not _is_large(value):
                return value
            now = saved[path] = _write_new_rows(value, self._saved.get(path), folder, kept)
            where = {"part": now.part[value.rows], "position": now.position[value.rows]}
            return {"parts": np.array(now.names), **where}

        index = visit(arrays, "")
        self._saved = saved
        return index

    def read(self, value: Any, folder: Path, path: str = "") -> Any:
        """Undoes `write`. Every row's version is then 0."""
        if not isinstance(value, Mapping):
            return value
        if "parts" not in value:
            return {name: self.read(x, folder, f"{path}/{name}") for name, x in value.items()}
        names, part, position = value["parts"].tolist(), value["part"], value["position"]
        array, lengths = None, []
        for number, name in enumerate(names):
            rows, wanted = _read_part(folder, name), np.flatnonzero(part == number)
            if array is None:
                array = np.empty(0, rows.dtype)  # Made so, it can grow in place.
                array.resize((len(part), *rows.shape[1:]), refcheck=False)
            array[wanted] = rows[position[wanted]]
            lengths.append(len(rows))
        assert array is not None
        versions = np.zeros(len(part), np.uint32)
        self._saved[path] = _Saved(array.shape[1:], names, lengths, part, position, versions)
        return array


def parts_in(folder: Path) -> list[str]:
    return [path.name for path in folder.glob(PART_FILES)]


def _is_large(value: Selected) -> bool:
    row_bytes = value.array[:1].nbytes
    is_large = row_bytes >= _LEAST_ROW_BYTES and row_bytes * len(value.rows) >= _LEAST_ARRAY_BYTES
    return bool(is_large) and value.versions is not None


def _write_new_rows(
    value: Selected, before: _Saved | None, folder: Path, kept: Collection[str]
) -> _Saved:
    array, rows, versions = value
    row_bytes, names, lengths = array[:1].nbytes, list[str](), list[int]()
    part, position = np.full(len(array), _UNSAVED, np.int32), np.zeros(len(array), np.int32)
    if before is not None and before.row_shape == array.shape[1:]:
        old = rows[rows < len(before.part)]
        old = old[(before.part[old] != _UNSAVED) & (before.version[old] == versions[old])]
        renumbered = np.full(len(before.names), _UNSAVED, np.int32)
        current = np.bincount(before.part[old], minlength=len(before.names))
        for number, (name, length) in enumerate(zip(before.names, before.lengths, strict=True)):
            is_worth_keeping = current[number] >= max(length / 2, _LEAST_PART_BYTES / row_bytes)
            if is_worth_keeping and name in kept:
                renumbered[number] = len(names)
                names.append(name)
                lengths.append(length)
        part[old], position[old] = renumbered[before.part[old]], before.position[old]
    new, step = rows[part[rows] == _UNSAVED], max(_MOST_PART_BYTES // row_bytes, 1)
    for start in range(0, len(new), step):
        some, name = new[start : start + step], f"replay-part-{uuid.uuid4().hex[-16:]}.npz"
        _FORMAT.write_archive(folder / name, {"name": name}, {"rows": Selected(array, some)})
        part[some], position[some] = len(names), np.arange(len(some))
        names.append(name)
        lengths.append(len(some))
    return _Saved(array.shape[1:], names, lengths, part, position, versions.copy())


def _read_part(folder: Path, name: str) -> Any:
    path = folder / Path(name).name
    try:
        document, arrays = _FORMAT.read_archive(path)
    except FileNotFoundError:
        raise ValueError(f"{path} is missing, and it holds rows of the saved table.") from None
    if document["name"] != name:
        raise ValueError(f"{path} is damaged: it is a copy of {document['name']}.")
    return arrays["rows"]
