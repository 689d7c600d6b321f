"""Turns whatever is logged into flat rows of plain Python values."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from berus.loggers.base import LoggingData


def plain_row(data: LoggingData) -> dict[str, Any]:
    """Tensors become numbers or lists, and `{"a": {"b": 1}}` becomes `{"a/b": 1}`."""
    return dict(entry for key, value in data.items() for entry in _entries(str(key), value))


def _entries(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _entries(f"{name}/{key}", part)
    else:
        yield name, _plain(value)


def _plain(value: Any) -> Any:
    if hasattr(value, "detach"):  # PyTorch converts no tensor that has a gradient or is on a GPU.
        value = value.detach().cpu()
    if not hasattr(value, "__array__"):
        return value
    array = np.asarray(value)
    if array.dtype.kind == "f" and array.itemsize < 8:
        # By way of text, so that float32's 0.1 is logged as 0.1 and not 0.10000000149011612.
        array = array.astype(str).astype(float)
    return array.tolist()
