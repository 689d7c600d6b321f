"""The logger interface, the rows that it takes, and the loggers that have no output."""

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from berus.errors import UsageError
from berus.loggers.tensors import copied, to_numpy

LoggingData: TypeAlias = Mapping[str, Any]
"""One row for a logger: values by name. They may be numbers, text, arrays, tensors or nests."""


class Logger(abc.ABC):
    """Takes rows of named values."""

    @abc.abstractmethod
    def write(self, data: LoggingData) -> None:
        """Logs one row."""

    @abc.abstractmethod
    def close(self) -> None:
        """Delivers what is pending and releases what the logger holds."""


class NoOpLogger(Logger):
    """Discards every row."""

    def write(self, data: LoggingData) -> None:
        pass

    def close(self) -> None:
        pass


class InMemoryLogger(Logger):
    """Keeps a copy of every row in `data`."""

    def __init__(self) -> None:
        self.data: list[LoggingData] = []

    def write(self, data: LoggingData) -> None:
        self.data.append(copied(data))

    def close(self) -> None:
        pass


class LoggerWrapper(Logger):
    """Passes each row on to another logger, and closes that one."""

    def __init__(self, to: Logger) -> None:
        if isinstance(to, type) or not callable(getattr(to, "write", None)):
            raise UsageError(
                f"{type(self).__name__} needs a logger to pass its rows to, but got {to!r}."
            )
        self._to = to

    def write(self, data: LoggingData) -> None:
        self._to.write(data)

    def close(self) -> None:
        self._to.close()


class Dispatcher(Logger):
    """Passes each row, through `serialize_fn` if there is one, to all the loggers in `to`."""

    def __init__(
        self,
        to: Sequence[Logger],
        serialize_fn: Callable[[LoggingData], LoggingData] | None = None,
    ) -> None:
        self._loggers = tuple(to)
        self._serialize = serialize_fn

    def write(self, data: LoggingData) -> None:
        if self._serialize is not None:
            data = self._serialize(data)
        for logger in self._loggers:
            logger.write(data)

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for logger in self._loggers:
                closing.callback(logger.close)


def key_names(keys: Iterable[str] | None) -> list[str]:
    """The keys that an argument names. One string is one key, not its letters."""
    if keys is None:
        return []
    return [keys] if isinstance(keys, str) else list(keys)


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
    if not hasattr(value, "__array__"):
        return value
    array = np.asarray(to_numpy(value))
    if array.dtype.kind == "f" and array.itemsize < 8:
        # By way of text, so that float32's 0.1 is logged as 0.1 and not 0.10000000149011612.
        array = array.astype(str).astype(float)
    return array.tolist()
