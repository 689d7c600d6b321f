"""Stops a call of the user's code that takes too long, and says where an error in it arose."""

import contextlib
import os
import signal
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path


class Timeout(BaseException):
    """Not an Exception, so that the environment's own handlers let it through."""


def location(error: BaseException) -> str:
    """Where `error` arose: the last line that is the user's own, or else the last of all."""
    berus, library = f"{Path(__file__).parents[1]}{os.sep}", sysconfig.get_path("stdlib")
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(berus)
    ]
    own = [
        f for f in frames if "-packages" not in f.filename and not f.filename.startswith(library)
    ]
    return "".join(f" at {f.filename}, line {f.lineno}" for f in (own or frames)[-1:])


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises `Timeout` in a block that runs for `seconds`, where signals can do that."""
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise Timeout

    handler = signal.signal(signal.SIGALRM, interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e6))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
