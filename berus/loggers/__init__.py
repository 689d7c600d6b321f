"""Places to send rows of statistics, and the counter that loops and learners share."""

from berus.loggers.base import Dispatcher, InMemoryLogger, Logger, LoggingData, NoOpLogger
from berus.loggers.counter import Counter
from berus.loggers.csv import CSVLogger
from berus.loggers.default import make_default_logger
from berus.loggers.tensorboard import TensorBoardLogger
from berus.loggers.terminal import TerminalLogger

__all__ = [
    "CSVLogger",
    "Counter",
    "Dispatcher",
    "InMemoryLogger",
    "Logger",
    "LoggingData",
    "NoOpLogger",
    "TensorBoardLogger",
    "TerminalLogger",
    "make_default_logger",
]
