"""Worker processes on this machine.

They are fresh interpreters. Unlike multiprocessing's, they inherit no threads, never run the
user's script again, and each can die without taking the others' work with it.
"""

import collections
import contextlib
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import IO

import psutil

from berus._runtime import single_thread_environment
from berus._user_code import pack
from berus.experiments._tasks import Event, Failed, Progress, Task
from berus.experiments._worker import GRACE_SECONDS, kill_group

MAX_GROWTH_BYTES = 200 * 2**20
"""A worker that grows by this much is replaced: frameworks keep part of every graph they build."""

_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; import {0}; {0}.serve()"
_NOTICE = re.compile(r"WARNING: All log messages before absl::InitializeLog|I0000 00:00:\d")
"""What TensorFlow prints whatever its log level."""

_Inbox = queue.SimpleQueue[tuple["_Worker", Event | None]]
"""From each worker: its events, then None once it has ended."""


def available_cores() -> int:
    """The cores that this process may use, which a batch scheduler often limits."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class LocalPool:
    """Up to `size` workers, started as needed. What they print goes to `echo`, line by line."""

    def __init__(self, size: int, echo: Callable[[str], None]) -> None:
        self._size = size
        self._echo = echo
        self._inbox: _Inbox = queue.SimpleQueue()
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, int] = {}

    def __enter__(self) -> "LocalPool":
        return self

    def __exit__(self, *_: object) -> None:
        _stop([*self._idle, *self._busy])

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
                self._idle.append(worker)
                yield self._busy.pop(worker), message
                if worker.has_grown():
                    self._retire(worker)
            elif worker in self._busy:
                _stop([worker])
                yield self._busy.pop(worker), worker.obituary()
            elif worker in self._idle:
                self._retire(worker)

    def _receive(self) -> tuple["_Worker", Event | None]:
        while True:
            for worker in self._busy:
                # A dead worker's pipe stays open for as long as a process that it forked lives.
                if worker.process.poll() is not None:
                    kill_group(worker.process.pid)
            with contextlib.suppress(queue.Empty):
                return self._inbox.get(timeout=0.2)

    def _retire(self, worker: "_Worker") -> None:
        self._idle.remove(worker)
        _stop([worker])


class _Worker:
    def __init__(self, inbox: _Inbox, echo: Callable[[str], None]) -> None:
        self._inbox = inbox
        self._echo = echo
        self._last_lines: collections.deque[str] = collections.deque(maxlen=100)
        self._sizes: list[int] = []
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-c", _PROGRAM.format(kill_group.__module__), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # The hash seed fixes the order of sets, which would otherwise differ between workers.
            env={**os.environ, **single_thread_environment(), "PYTHONHASHSEED": "0"},
            start_new_session=True,  # Ctrl-C then reaches the parent alone.
        )
        assert self.process.stdin is not None
        self._requests = self.process.stdin
        self._output_reader = _in_background(self._read_output, self.process.stderr)
        _in_background(self._read_events, self.process.stdout)

    def send(self, packed_task: bytes) -> None:
        self._last_lines.clear()
        with contextlib.suppress(OSError):  # The reader of its events reports a dead worker.
            pickle.dump(packed_task, self._requests)
            self._requests.flush()

    def dismiss(self) -> None:
        with contextlib.suppress(OSError):
            self._requests.close()

    def kill(self) -> None:
        kill_group(self.process.pid)
        self.process.wait()
        self._output_reader.join(GRACE_SECONDS)

    def has_grown(self) -> bool:
        """Call after each task. The first two set the baseline, as they load the libraries."""
        with contextlib.suppress(psutil.Error):
            self._sizes.append(psutil.Process(self.process.pid).memory_info().rss)
        return len(self._sizes) > 2 and self._sizes[-1] > self._sizes[1] + MAX_GROWTH_BYTES

    def obituary(self) -> Failed:
        status = self.process.returncode
        cause = f"exit status {status}" if status >= 0 else str(signal.strsignal(-status)).lower()
        hint = " The system may have run out of memory; try fewer workers." if status == -9 else ""
        summary = f"The worker process died ({cause}).{hint}"
        return Failed(summary, "\n".join([*self._last_lines.copy(), summary, ""]))

    def _read_events(self, pipe: IO[bytes]) -> None:
        with pipe, contextlib.suppress(Exception):
            while True:
                self._inbox.put((self, pickle.load(pipe)))
        self._inbox.put((self, None))

    def _read_output(self, pipe: IO[bytes]) -> None:
        with pipe:
            while raw := pipe.readline(2**16):
                line = raw.decode(errors="replace").rstrip("\r\n")
                if not _NOTICE.match(line):
                    self._last_lines.append(line)
                    self._echo(line)


def _in_background(read: Callable[[IO[bytes]], None], pipe: IO[bytes] | None) -> threading.Thread:
    thread = threading.Thread(target=read, args=(pipe,), daemon=True)
    thread.start()
    return thread


def _stop(workers: Sequence[_Worker]) -> None:
    """Lets the workers close their agents, then ends whatever is left of them."""
    deadline = time.monotonic() + GRACE_SECONDS
    try:
        for worker in workers:
            worker.dismiss()
        for worker in workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.process.wait(max(0, deadline - time.monotonic()))
    finally:
        for worker in workers:
            worker.kill()
