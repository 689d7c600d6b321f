"""The logger interface, and the loggers that need no device."""

import abc
import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

LoggingData: TypeAlias = Mapping[str, Any]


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
        self.data.append(copy.deepcopy(dict(data)))

    def close(self) -> None:
        pass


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
