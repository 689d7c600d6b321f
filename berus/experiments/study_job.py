"""One training run in a worker, which tells the parent of its progress and its rows."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from berus.agents.runtime.shared_programs import sharing_programs
from berus.experiments.mirror import Changes, FolderCopy, Mirror
from berus.experiments.pool import Report
from berus.experiments.progress import TrainingProgress
from berus.experiments.train_run import train_run
from berus.experiments.training_arguments import TrainingArguments
from berus.loggers import InMemoryLogger, LoggingData
from berus.loggers.throttle import Throttle

_REPORT_SECONDS = 0.5


class News(NamedTuple):
    rows: list[LoggingData]
    """For the user's loggers, which stay in the parent."""
    changes: Changes | None
    """For a run on another machine, once it has written a checkpoint."""


class Ended(NamedTuple):
    result: dict[str, Any]
    seconds: float


@dataclasses.dataclass(frozen=True)
class TrainingJob:
    arguments: TrainingArguments
    sends_rows: bool = False
    copy: FolderCopy | None = None
    """The run's files, for a worker that cannot see its folder."""

    def __call__(self, report: Report) -> Ended:
        start, arguments = time.perf_counter(), self.arguments
        with sharing_programs(arguments.agent.code is None), self._mirror() as mirror:
            display = _Reporter(report, mirror)
            if self.sends_rows:
                arguments = dataclasses.replace(arguments, loggers=[display.rows])
            if mirror is not None:
                arguments = dataclasses.replace(arguments, folder=mirror.folder)
            try:
                return Ended(train_run(arguments, display), time.perf_counter() - start)
            finally:
                display.send(is_last=True)

    @contextlib.contextmanager
    def _mirror(self) -> Iterator[Mirror | None]:
        with contextlib.nullcontext() if self.copy is None else self.copy.unpacked() as mirror:
            yield mirror


class _Reporter(TrainingProgress):
    """Shows nothing, since the parent has one display for all runs."""

    def __init__(self, report: Report, mirror: Mirror | None) -> None:
        super().__init__(visible=False)
        self._report, self._mirror = report, mirror
        self._throttle = Throttle(_REPORT_SECONDS)
        self._fraction = 0.0
        self.rows = InMemoryLogger()

    def say_of_options(self, line: str) -> None:
        """The parent has said it for all runs."""

    def advance(self, steps: int, recent_return: float | None) -> None:
        self._fraction = min(1, (steps - self._first) / (self._total - self._first))
        if self._throttle.ready():
            self.send()

    def send(self, is_last: bool = False) -> None:
        rows, self.rows.data = self.rows.data, []
        changes = None if self._mirror is None else self._mirror.changes(is_last)
        self._report(self._fraction, News(rows, changes) if rows or changes else None)
