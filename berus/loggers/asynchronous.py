"""Logging on a thread of its own."""

import functools
import queue
import threading
import time
import weakref
from collections.abc import Callable

from berus.config import Count, Positive, checked
from berus.errors import UsageError
from berus.loggers.base import Logger, LoggerWrapper, LoggingData
from berus.loggers.tensors import copied


class AsyncLogger(LoggerWrapper):
    """Hands a copy of each row to `to` on another thread, in order.

    `close` waits for every row, and so does Python's exit. An error of `to` is raised by the next
    `write` or by `close`, and costs only the row that caused it.

    Args:
        to: the slow logger.
        queue_size: `write` waits while this many rows are pending.
        timeout: a wait ends with a TimeoutError once `to` has spent this many seconds on one call.
    """

    def __init__(self, to: Logger, *, queue_size: int = 100, timeout: float = 60.0) -> None:
        super().__init__(to)
        self._queue_size: int = checked("queue_size", queue_size, Count)
        self._worker = _Worker(type(to).__name__, checked("timeout", timeout, Positive))
        # The thread does not refer to this object, so dropping it can end the thread.
        weakref.finalize(self, self._worker.stop).atexit = False

    def write(self, data: LoggingData) -> None:
        call = functools.partial(self._to.write, copied(data))
        if not self._worker.submit(call, most_pending=self._queue_size):
            raise UsageError("This AsyncLogger has been closed, so it takes no more rows.")
        self._worker.raise_error()

    def close(self) -> None:
        self._worker.submit_last(self._to.close)
        self._worker.drain()


class _Worker:
    """Makes calls one after another on a daemon thread, and keeps the first error."""

    def __init__(self, name: str, timeout: float) -> None:
        self._name, self._timeout = name, timeout
        # Unlike Queue's, its `put` is safe in a finaliser, which can interrupt any other call.
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._progress = threading.Condition()
        self._pending = 0
        self._busy_since = 0.0
        self._is_open = True
        self._error: BaseException | None = None
        # Finalisers run newest first, so this precedes that of an AutoCloseLogger within.
        self._at_exit = weakref.finalize(self, self.drain)
        self._thread = threading.Thread(target=self._run, name="AsyncLogger", daemon=True)
        self._thread.start()

    def submit(self, call: Callable[[], None], most_pending: int | None = None) -> bool:
        """False if the last call has been submitted already."""
        with self._progress:
            if most_pending is not None:
                self._wait_for_fewer_than(most_pending)
            if not self._is_open:
                return False
            if not self._pending:
                self._busy_since = time.monotonic()
            self._pending += 1
            self._calls.put(call)
            return True

    def submit_last(self, call: Callable[[], None]) -> None:
        with self._progress:
            self.submit(call)
            self.stop()

    def stop(self) -> None:
        """Lets the thread end after the pending calls."""
        self._is_open = False
        self._calls.put(None)

    def drain(self) -> None:
        # The garbage collector can bring the worker itself here, and a fork has no worker.
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            with self._progress:
                self._wait_for_fewer_than(1)
        if not self._is_open:
            self._at_exit.detach()
        self.raise_error()

    def raise_error(self) -> None:
        with self._progress:
            error, self._error = self._error, None
        if error is not None:
            raise error

    def _wait_for_fewer_than(self, count: int) -> None:
        while self._pending >= count:
            seconds_left = self._busy_since + self._timeout - time.monotonic()
            if seconds_left <= 0:
                raise TimeoutError(
                    f"The {self._name} within an AsyncLogger has been in one call for "
                    f"{self._timeout:g} s, with {self._pending - 1} more waiting. "
                    "If it is only slow, give the AsyncLogger a longer timeout."
                )
            self._progress.wait(seconds_left)

    def _run(self) -> None:
        while (call := self._calls.get()) is not None:
            try:
                call()
            except BaseException as error:
                with self._progress:
                    if self._error is None:
                        self._error = error
            with self._progress:
                self._pending -= 1
                self._busy_since = time.monotonic()
                self._progress.notify_all()
        if self._error is None:
            self._at_exit.detach()
