"""Loggers that pass on only some rows, or only some of a row's values."""

from collections.abc import Callable, Iterable
from typing import Annotated

from berus.config import Count, NonNegative, Range, checked
from berus.errors import UsageError
from berus.loggers.base import Logger, LoggerWrapper, LoggingData, key_names
from berus.loggers.throttle import Throttle


class NoneFilter(LoggerWrapper):
    """Leaves out the values that are None."""

    def write(self, data: LoggingData) -> None:
        self._to.write({key: value for key, value in data.items() if value is not None})


class KeyFilter(LoggerWrapper):
    """Passes on only the keys in `keep` that a row has, or else all but those in `drop`."""

    def __init__(
        self, to: Logger, *, keep: Iterable[str] | None = None, drop: Iterable[str] | None = None
    ) -> None:
        super().__init__(to)
        self._keep, self._drop = key_names(keep), key_names(drop)
        if bool(self._keep) == bool(self._drop):
            raise UsageError(
                f"keep is {keep!r} and drop is {drop!r}, but exactly one of them must name keys."
            )

    def write(self, data: LoggingData) -> None:
        keys = self._keep or data
        self._to.write({key: data[key] for key in keys if key in data and key not in self._drop})


class TimeFilter(LoggerWrapper):
    """Passes on the first row, and then drops all for `time_delta` seconds, and so on."""

    def __init__(self, to: Logger, time_delta: float) -> None:
        super().__init__(to)
        self._throttle = Throttle(checked("time_delta", time_delta, NonNegative))

    def write(self, data: LoggingData) -> None:
        if self._throttle.ready():
            self._to.write(data)


class GatedFilter(LoggerWrapper):
    """Numbers the rows from 0, and passes on those for whose number `gating_fn` is true."""

    def __init__(self, to: Logger, gating_fn: Callable[[int], bool]) -> None:
        super().__init__(to)
        if not callable(gating_fn):
            raise UsageError(
                f"gating_fn is {gating_fn!r}, but it must be a function of the row's number. "
                "For every n-th row, use GatedFilter.periodic(to, n)."
            )
        self._is_open = gating_fn
        self._number = -1

    @classmethod
    def periodic(cls, to: Logger, interval: int = 10) -> "GatedFilter":
        """Passes on the rows 0, `interval`, 2 `interval` and so on."""
        period: int = checked("interval", interval, Count)
        return cls(to, lambda number: number % period == 0)

    @classmethod
    def logarithmic(cls, to: Logger, n: int = 10) -> "GatedFilter":
        """Passes on the rows whose number is one digit and zeros in base `n`: 8, 9, 10, 20, 30."""
        base: int = checked("n", n, Annotated[int, Range(2)])

        def is_round(number: int) -> bool:
            while number >= base and number % base == 0:
                number //= base
            return number < base

        return cls(to, is_round)

    def write(self, data: LoggingData) -> None:
        self._number += 1
        if self._is_open(self._number):
            self._to.write(data)
