"""Places to send rows of statistics, and the counter that loops and learners share."""

from berus.loggers.asynchronous import AsyncLogger
from berus.loggers.auto_close import AutoCloseLogger
from berus.loggers.base import Dispatcher, InMemoryLogger, Logger, LoggingData, NoOpLogger
from berus.loggers.columns import ConstantLogger, FlattenDictLogger, TimestampLogger
from berus.loggers.counter import Counter
from berus.loggers.csv import CSVLogger
from berus.loggers.default import make_default_logger
from berus.loggers.filters import GatedFilter, KeyFilter, NoneFilter, TimeFilter
from berus.loggers.tensorboard import TensorBoardLogger
from berus.loggers.tensors import to_numpy
from berus.loggers.terminal import TerminalLogger

__all__ = [
    "AsyncLogger",
    "AutoCloseLogger",
    "CSVLogger",
    "ConstantLogger",
    "Counter",
    "Dispatcher",
    "FlattenDictLogger",
    "GatedFilter",
    "InMemoryLogger",
    "KeyFilter",
    "Logger",
    "LoggingData",
    "NoOpLogger",
    "NoneFilter",
    "TensorBoardLogger",
    "TerminalLogger",
    "TimeFilter",
    "TimestampLogger",
    "make_default_logger",
    "to_numpy",
]
