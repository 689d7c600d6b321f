"""Loggers that add values to each row, or rename them."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from berus.errors import UsageError
from berus.loggers.base import Logger, LoggerWrapper, LoggingData, key_names
from berus.loggers.tensors import copied


class ConstantLogger(LoggerWrapper):
    """Adds `constant_data`, such as a run's options, to each row. The row's own values win."""

    def __init__(self, constant_data: LoggingData, to: Logger) -> None:
        if not isinstance(constant_data, Mapping):
            raise UsageError(
                f"constant_data is a {type(constant_data).__name__}, but it must be a dict. "
                "The logger comes second: ConstantLogger(constant_data, to)."
            )
        super().__init__(to)
        self._constants = copied(constant_data)

    def write(self, data: LoggingData) -> None:
        self._to.write(self._constants | dict(data))


class TimestampLogger(LoggerWrapper):
    """Adds the time of each `write`, in seconds since 1970, as `timestamp_key`."""

    def __init__(self, logger: Logger, timestamp_key: str = "timestamp") -> None:
        super().__init__(logger)
        self._key = timestamp_key

    def write(self, data: LoggingData) -> None:
        self._to.write({**data, self._key: time.time()})


class FlattenDictLogger(LoggerWrapper):
    """Turns `{"a": {"b": 1}}` into `{"LABEL/a/b": 1}`. The `raw_keys` stay as they are."""

    def __init__(self, logger: Logger, label: str = "Logs", raw_keys: Iterable[str] = ()) -> None:
        super().__init__(logger)
        self._prefix = f"{label}/" if label else ""
        self._raw_keys = key_names(raw_keys)

    def write(self, data: LoggingData) -> None:
        raw = {key: data[key] for key in self._raw_keys if key in data}
        rest = {key: value for key, value in data.items() if key not in raw}
        self._to.write(raw | dict(_flattened(self._prefix, rest)))


def _flattened(prefix: str, values: LoggingData) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(f"{prefix}{key}/", value)
        else:
            yield f"{prefix}{key}", value
