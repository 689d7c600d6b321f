"""Worker processes on this machine. Each can die without taking the others' work with it."""

import collections
import contextlib
import os
import queue
import sys
from collections.abc import Callable, Iterator, Sequence

import psutil

from berus.experiments.tasks import Event, Failed, Progress, Task
from berus.experiments.worker import main
from berus.user_code import pack
from berus.workers import POLL_SECONDS, Worker, stop

MAX_GROWTH_BYTES = 200 * 2**20
"""A worker that grows by this much is replaced: frameworks keep part of every graph they build."""

_Inbox = queue.SimpleQueue[tuple["_Worker", Event | None]]
"""From each worker: its events, then None once it has ended."""


def available_cores() -> int:
    """The cores that this process may use, which a batch scheduler often limits."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class LocalPool:
    """Up to `size` workers, started as needed. What they print goes to `echo`, line by line."""

    sees_our_files = True

    def __init__(self, size: int, echo: Callable[[str], None]) -> None:
        self._size = size
        self._echo = echo
        self._inbox: _Inbox = queue.SimpleQueue()
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, int] = {}

    def __enter__(self) -> "LocalPool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        stop([*self._idle, *self._busy])
        self._idle, self._busy = [], {}

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Event]]:
        waiting = collections.deque(enumerate(tasks))
        while waiting or self._busy:
            while waiting and len(self._busy) < self._size:
                number, task = waiting.popleft()
                packed = pack(task)
                worker = self._idle.pop() if self._idle else _Worker(self._inbox, self._echo)
                self._busy[worker] = number
                worker.send(packed)

            worker, message = self._receive()
            if isinstance(message, Progress):
                yield self._busy[worker], message
            elif message is not None:
                worker.await_output()
                self._idle.append(worker)
                yield self._busy.pop(worker), message
                if worker.has_grown():
                    self._retire(worker)
            elif worker in self._busy:
                stop([worker])
                yield self._busy.pop(worker), worker.obituary()
            elif worker in self._idle:
                self._retire(worker)

    def _receive(self) -> tuple["_Worker", Event | None]:
        while True:
            for worker in self._busy:
                worker.bury_if_dead()
            with contextlib.suppress(queue.Empty):
                return self._inbox.get(timeout=POLL_SECONDS)

    def _retire(self, worker: "_Worker") -> None:
        self._idle.remove(worker)
        stop([worker])


class _Worker(Worker):
    def __init__(self, inbox: _Inbox, echo: Callable[[str], None]) -> None:
        super().__init__(main, lambda event: inbox.put((self, event)), echo)
        self._sizes: list[int] = []

    def has_grown(self) -> bool:
        """Call after each task. The first two set the baseline, as they load the libraries."""
        with contextlib.suppress(psutil.Error):
            self._sizes.append(psutil.Process(self.process.pid).memory_info().rss)
        return len(self._sizes) > 2 and self._sizes[-1] > self._sizes[1] + MAX_GROWTH_BYTES

    def obituary(self) -> Failed:
        killed = self.process.returncode == -9
        hint = " The system may have run out of memory; try fewer workers." if killed else ""
        summary = f"The worker process died ({self.cause_of_death()}).{hint}"
        return Failed(summary, "\n".join([*self.last_lines.copy(), summary, ""]))
