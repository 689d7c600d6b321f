"""Lets a run end cleanly on Ctrl-C, and on the SIGTERM that schedulers and containers send."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

_DUPLICATE_SECONDS = 1.0
"""Tools such as `timeout` signal a process and then its group, which is one request, not two."""


class Terminated(SystemExit):
    """SIGTERM, with the exit status that a shell would report for it."""


@contextlib.contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Has SIGTERM raise `Terminated`, so that clean-ups run, unless the program handles it."""

    def terminate(*_: object) -> NoReturn:
        raise Terminated(128 + signal.SIGTERM)

    with contextlib.ExitStack() as stack:
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            stack.enter_context(handler_kept(signal.SIGTERM, terminate))
        yield


@contextlib.contextmanager
def handler_kept(number: int, meanwhile: Callable[..., Any] | None = None) -> Iterator[None]:
    """Restores a signal's handler after the block, which runs with `meanwhile` if that is given.

    Outside the main thread, which alone can set handlers, it does nothing.
    """
    before = signal.getsignal(number)
    if before is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    try:
        if meanwhile is not None:
            signal.signal(number, meanwhile)
        yield
    finally:
        signal.signal(number, before)


class DeferredSignals(contextlib.ExitStack):
    """Holds back Ctrl-C and SIGTERM until `deliver`, or the block's end. A second one gets through.

    Their handlers stay the program's own. They only run later.
    """

    def __enter__(self) -> "DeferredSignals":
        self._held: tuple[int, float] | None = None
        self._handlers: dict[int, Callable[..., Any]] = {}
        self.callback(self.deliver)
        for number in signal.SIGINT, signal.SIGTERM:
            if callable(handler := signal.getsignal(number)):
                self._handlers[number] = handler
                self.enter_context(handler_kept(number, self._hold))
        return self

    def pending(self) -> bool:
        return self._held is not None

    def deliver(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            self._handlers[held[0]](held[0], None)

    def _hold(self, number: int, _: object) -> None:
        before, self._held = self._held, (number, time.monotonic())
        if before and (number == signal.SIGINT or self._held[1] - before[1] > _DUPLICATE_SECONDS):
            self.deliver()
