"""Stores a nest of arrays and plain Python values in one file, without pickling."""

import importlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from berus.files import Format, PathLike, numbered
from berus.layout import MAX_DEPTH
from berus.tensors import is_ml_dtype

_MAX_DEPTH = 5 * MAX_DEPTH
"""A level of a user's state may take several here, once its classes are encoded."""
_MAX_SEPARATE_ARRAYS = 1000
_MAX_STACKED_BYTES = 4096
"""Beyond the first arrays, small ones are stacked by shape and dtype. A table may have millions,
and each member of an archive costs some hundred bytes and microseconds."""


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
    stacks: dict[tuple[Any, ...], int] = {}

    def store(array: Any) -> int | list[int]:
        """Returns the array's number, or that of its stack and its row there."""
        if len(arrays) < _MAX_SEPARATE_ARRAYS or array.nbytes > _MAX_STACKED_BYTES:
            arrays.append(array)
            return len(arrays) - 1
        number = stacks.setdefault((array.shape, array.dtype), len(arrays))
        if number == len(arrays):
            arrays.append([])
        arrays[number].append(array)
        return [number, len(arrays[number]) - 1]

    def encode(value: Any, where: str, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError(f"Cannot save {where}: it is nested over {_MAX_DEPTH} levels deep.")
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
        if is_ml_dtype(array.dtype):  # An .npy file cannot name such a dtype.
            bits = array.view(f"u{array.itemsize}")
            bits = bits[()] if isinstance(value, np.generic) else bits
            return {"bits": [array.dtype.name, encode(bits, where, depth)]}
        is_scalar = isinstance(value, np.generic | int)  # The key of a dict may be an IntEnum.
        return {"scalar" if is_scalar else "array": store(array)}

    content = {"state": encode(state, "state", 0)}
    kind.write_archive(path, content, numbered(map(np.asarray, arrays)))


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
        if tag == "bits":
            name, bits = inside
            return decode(bits).view(getattr(importlib.import_module("ml_dtypes"), name))
        if tag == "dict":
            return {decode(key): decode(value) for key, value in inside}
        if tag == "tuple":
            return tuple(map(decode, inside))
        if isinstance(inside, list):
            number, row = inside
            array = arrays[str(number)][row, ...].copy()
        else:
            array = arrays[str(inside)]
        return array[()] if tag == "scalar" else array

    try:
        return decode(content["state"])
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from None
