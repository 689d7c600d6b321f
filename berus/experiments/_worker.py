"""The program of a pool's worker: it runs tasks, and answers each with events."""

import pickle
import traceback
from collections.abc import Callable

from berus._errors import UsageError
from berus._workers import serve
from berus.experiments._tasks import Done, Event, Failed, Progress


def main() -> None:
    serve(_run)


def _run(packed: bytes, send: Callable[[Event], None]) -> None:
    try:
        task = pickle.loads(packed)
        send(Done(task(lambda fraction: send(Progress(fraction)))))
    except (Exception, SystemExit) as error:
        send(Failed(_summary(error), traceback.format_exc()))


def _summary(error: BaseException) -> str:
    return str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
