"""Places to send rows of statistics, and the counter that loops and learners share."""

from berus.loggers._base import Dispatcher, InMemoryLogger, Logger, LoggingData, NoOpLogger
from berus.loggers._counter import Counter
from berus.loggers._csv import CSVLogger
from berus.loggers._default import make_default_logger
from berus.loggers._tensorboard import TensorBoardLogger
from berus.loggers._terminal import TerminalLogger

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
