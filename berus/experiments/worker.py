"""The program of a pool's worker: it runs tasks, and answers each with events."""

import functools
import pickle
import traceback
import warnings
from collections.abc import Callable

from berus.errors import UsageError
from berus.experiments.tasks import Done, Event, Failed, Progress
from berus.workers import output_marker, serve

WARNING = "berus: warning: "
"""Starts the line of a warning in a worker."""


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"{WARNING}{message}\n"
    serve(functools.partial(_run, output_marker()))


def _run(mark_output: Callable[[], object], packed: bytes, send: Callable[[Event], None]) -> None:
    def finish(event: Event) -> None:
        mark_output()
        send(event)

    try:
        task = pickle.loads(packed)
        finish(Done(task(lambda fraction: send(Progress(fraction)))))
    except (Exception, SystemExit) as error:
        finish(Failed(_summary(error), traceback.format_exc()))


def _summary(error: BaseException) -> str:
    return str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
