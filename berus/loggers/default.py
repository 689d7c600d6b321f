"""The logger that loops and learners use when they are given none."""

from collections.abc import Callable

from berus.files import PathLike
from berus.loggers.base import Dispatcher, Logger, LoggingData
from berus.loggers.csv import CSVLogger
from berus.loggers.terminal import TerminalLogger


def make_default_logger(
    label: str,
    save_data: bool = True,
    time_delta: float = 1.0,
    asynchronous: bool = False,
    print_fn: Callable[[str], object] | None = None,
    serialize_fn: Callable[[LoggingData], LoggingData] | None = None,
    steps_key: str = "steps",
    *,
    directory: PathLike | None = None,
) -> Logger:
    """Prints a row every `time_delta` seconds, and saves every row if given a `directory`.

    `asynchronous` and `steps_key` are accepted for code written for Acme, and change nothing.
    """
    del asynchronous, steps_key
    loggers: list[Logger] = [TerminalLogger(label, print_fn, time_delta=time_delta)]
    if save_data and directory is not None:
        loggers.append(CSVLogger(directory, label))
    return Dispatcher(loggers, serialize_fn)
