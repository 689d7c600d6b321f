"""Stores a nest of arrays and plain Python values in one file, without pickling."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from berus.files import Format, PathLike, numbered
from berus.layout import MAX_DEPTH


def write_state(
    path: PathLike,
    kind: Format,
    state: Any,
    write_separately: Callable[[Any], str | None] = lambda _: None,
) -> None:
    """Writes `state` atomically. Named tuples come back as plain ones, and tensors as arrays.

    Args:
        path: The file to write.
        kind: The format that the file declares.
        state: Arrays, numbers, text and bytes, in dicts, lists and tuples.
        write_separately: Sees each leaf that is not a plain Python value. It may write the leaf
            to a file beside `path` and return that file's name. `read_state` then gives the path
            of that file in place of the leaf.
    """
    arrays: list[Any] = []

    def encode(value: Any, where: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"Cannot save {where}: it is nested over {MAX_DEPTH} levels deep.")
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is bytes:
            return {"bytes": value.hex()}
        if type(value) is float:
            return {"float": repr(value)}  # JSON has no infinity.
        if isinstance(value, Mapping):
            pairs = ((key, f"{where}[{key!r}]", part) for key, part in value.items())
            return {"dict": [[encode(x, at, depth + 1) for x in (k, v)] for k, at, v in pairs]}
        if isinstance(value, list | tuple):
            parts = [encode(part, f"{where}[{i}]", depth + 1) for i, part in enumerate(value)]
            return parts if isinstance(value, list) else {"tuple": parts}
        if (name := write_separately(value)) is not None:
            return {"file": name}
        array = np.asarray(value)
        if array.dtype.hasobject:
            raise ValueError(
                f"Cannot save {where}, a {type(value).__name__}. A state may hold arrays, numbers, "
                "text and bytes, in dicts, lists and tuples."
            )
        arrays.append(array)
        return {"scalar" if isinstance(value, np.generic) else "array": len(arrays) - 1}

    content = {"state": encode(state, "state", 0)}
    kind.write_archive(path, content, numbered(arrays))


def read_state(path: PathLike, kind: Format) -> Any:
    """The state that `write_state` wrote. Raises ValueError if the file is damaged."""
    content, arrays = kind.read_archive(path)

    def decode(data: Any) -> Any:
        if isinstance(data, list):
            return list(map(decode, data))
        if not isinstance(data, dict):
            return data
        [(tag, inside)] = data.items()
        if tag == "float":
            return float(inside)
        if tag == "bytes":
            return bytes.fromhex(inside)
        if tag == "file":
            return Path(path).parent / Path(inside).name
        if tag == "dict":
            return {decode(key): decode(value) for key, value in inside}
        if tag == "tuple":
            return tuple(map(decode, inside))
        return arrays[str(inside)][()] if tag == "scalar" else arrays[str(inside)]

    try:
        return decode(content["state"])
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from None
