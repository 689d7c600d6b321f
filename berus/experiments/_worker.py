"""The program of a worker process: tasks come on standard input, and events leave on its output.

A worker lives as long as its input is open. That is how it ends with a parent that was killed.
"""

import atexit
import contextlib
import faulthandler
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from typing import IO

from berus._errors import UsageError
from berus.experiments._tasks import Done, Event, Failed, Progress

GRACE_SECONDS = 2.0
"""How long an interrupted agent has to close."""


def serve() -> None:
    requests, replies = _take_over_pipes()
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    atexit.register(_end)  # First in, so it runs after the handlers of the agent's libraries.

    def send(event: Event) -> None:
        replies.write(pickle.dumps(event))
        replies.flush()

    tasks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        threading.Thread(target=_listen, args=(requests, tasks), daemon=True).start()
        while True:
            packed = tasks.get()
            try:
                task = pickle.loads(packed)
                send(Done(task(lambda fraction: send(Progress(fraction)))))
            except (Exception, SystemExit) as error:
                send(Failed(_summary(error), traceback.format_exc()))


def kill_group(leader: int) -> None:
    """Ends a worker together with whatever it started, such as a replay server."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)


def _take_over_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Moves the pipes out of the agent's way: it reads nothing, and prints to standard error."""
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return pipes


def _listen(requests: IO[bytes], tasks: "queue.SimpleQueue[bytes]") -> None:
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            tasks.put(pickle.load(requests))
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(GRACE_SECONDS)
    _end()


def _end() -> None:
    kill_group(os.getpid())


def _summary(error: BaseException) -> str:
    return str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
