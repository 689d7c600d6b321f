"""Rows as lines of text."""

import sys
from collections.abc import Callable

from berus.loggers.base import Logger, LoggingData, plain_row
from berus.loggers.throttle import Throttle


class TerminalLogger(Logger):
    """Prints a row as one line, at most once in `time_delta` seconds.

    Lines go to `print_fn`, or to standard error. `close` prints the last row if it was held back.
    """

    def __init__(
        self,
        label: str = "",
        print_fn: Callable[[str], object] | None = None,
        serialize_fn: Callable[[LoggingData], str] | None = None,
        time_delta: float = 0.0,
    ) -> None:
        self._prefix = f"[{_title(label)}] " if label else ""
        self._print = print_fn or _print_to_stderr
        self._serialize = serialize_fn or _serialize
        self._throttle = Throttle(time_delta)
        self._held_back: LoggingData | None = None

    def write(self, data: LoggingData) -> None:
        self._held_back = data
        if self._throttle.ready():
            self._show()

    def close(self) -> None:
        self._show()

    def _show(self) -> None:
        data, self._held_back = self._held_back, None
        if data is not None:
            self._print(self._prefix + self._serialize(data))


def _serialize(data: LoggingData) -> str:
    cells = sorted(plain_row(data).items())
    return " | ".join(f"{_title(name)} = {_format(value)}" for name, value in cells)


def _format(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3e}" if 0 < abs(value) < 1e-3 else f"{value:.3f}"
    text = str(value)
    return text if text.isprintable() else repr(text)


def _title(name: str) -> str:
    return name.replace("_", " ").title()


def _print_to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
