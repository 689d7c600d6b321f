"""Worker processes: requests go to their standard input, and replies come from their output.

They are fresh interpreters. Unlike multiprocessing's, they inherit no threads and never run the
user's script again. A worker lives as long as its input is open, which is how it ends with a
parent that was killed.
"""

import atexit
import collections
import contextlib
import faulthandler
import functools
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import IO, Any

from berus.machine import collect_garbage_less_often, single_thread_environment

GRACE_SECONDS = 2.0
"""How long a worker has to clean up after its input is closed."""

POLL_SECONDS = 0.2
"""How long to wait for a reply between calls of `Worker.reap_if_dead`."""

_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; import {0}; {0}.{1}()"
_END_OF_OUTPUT = b"\0end of output\0\n"
_TF_NOTICE = re.compile(r"WARNING: All log messages before absl::InitializeLog|I0000 00:00:\d")
"""What TensorFlow prints whatever its log level."""


class Worker:
    """The parent's end of a process that runs `main`, a module's function that calls `serve`.

    From other threads, `deliver` gets each reply and then None once the worker has ended, and
    `echo` gets each line that it prints.
    """

    def __init__(
        self,
        main: Callable[[], None],
        deliver: Callable[[Any], None],
        echo: Callable[[str], None],
        same_rounding: bool = False,
    ) -> None:
        self._deliver = deliver
        self._echo = echo
        self.last_lines: collections.deque[str] = collections.deque(maxlen=100)
        self._output_is_read = threading.Event()
        program = _PROGRAM.format(main.__module__, main.__name__)
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-c", program, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # The hash seed fixes the order of sets, which would otherwise differ between workers.
            env={**os.environ, **single_thread_environment(same_rounding), "PYTHONHASHSEED": "0"},
            start_new_session=True,  # Ctrl-C then reaches only the parent.
        )
        assert self.process.stdin is not None
        self._requests = self.process.stdin
        self._output_reader = _in_background(self._read_output, self.process.stderr)
        _in_background(self._read_replies, self.process.stdout)

    def send(self, request: object) -> None:
        self.last_lines.clear()
        self._output_is_read.clear()
        with contextlib.suppress(OSError):  # The reader of its replies reports a dead worker.
            self._requests.write(pickle.dumps(request))
            self._requests.flush()

    def wait_for_output(self) -> None:
        """Waits until `echo` has had all that the worker printed before its `output_marker`."""
        self._output_is_read.wait(GRACE_SECONDS)

    def reap_if_dead(self) -> None:
        """Kills what a dead worker has forked, which would keep its pipe open and hide its exit."""
        if self.process.poll() is not None:
            _kill_group(self.process.pid)

    def exit_reason(self) -> str:
        """Such as "exit status 1" or "segmentation fault". Call it after `stop`."""
        status = self.process.returncode
        return f"exit status {status}" if status >= 0 else str(signal.strsignal(-status)).lower()

    def close_input(self) -> None:
        """Asks the worker to exit."""
        with contextlib.suppress(OSError):
            self._requests.close()

    def kill(self) -> None:
        _kill_group(self.process.pid)
        self.process.wait()
        self._output_reader.join(GRACE_SECONDS)

    def _read_replies(self, pipe: IO[bytes]) -> None:
        with pipe, contextlib.suppress(Exception):
            while True:
                self._deliver(pickle.load(pipe))
        self._deliver(None)

    def _read_output(self, pipe: IO[bytes]) -> None:
        with pipe:
            while raw := pipe.readline(2**16):
                line = raw.removesuffix(_END_OF_OUTPUT).decode(errors="replace").rstrip("\r\n")
                if raw != _END_OF_OUTPUT and not _TF_NOTICE.match(line):
                    self.last_lines.append(line)
                    self._echo(line)
                if raw.endswith(_END_OF_OUTPUT):
                    self._output_is_read.set()


def interrupt(workers: Sequence[Worker], seconds: float) -> None:
    """Sends the workers SIGTERM, as a scheduler may just have, and waits that long for them."""
    deadline = time.monotonic() + seconds
    for worker in workers:
        worker.process.terminate()
    _wait_for(workers, deadline)


def _wait_for(workers: Sequence[Worker], deadline: float) -> None:
    for worker in workers:
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.process.wait(max(0, deadline - time.monotonic()))


def stop(workers: Sequence[Worker]) -> None:
    """Gives the workers `GRACE_SECONDS` to exit, then kills them and all that they started."""
    deadline = time.monotonic() + GRACE_SECONDS
    try:
        for worker in workers:
            worker.close_input()
        _wait_for(workers, deadline)
    finally:
        for worker in workers:
            worker.kill()


def serve(handle: Callable[[Any, Callable[[object], None]], None]) -> None:
    """The worker's end: calls `handle(request, reply)` for each request, until its input closes."""
    requests, replies = _take_over_pipes()
    faulthandler.enable()
    collect_garbage_less_often()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    atexit.register(_end)  # First in, so it runs after the handlers of the user's libraries.

    def reply(message: object) -> None:
        replies.write(pickle.dumps(message))
        replies.flush()

    def listen(pipe: IO[bytes]) -> None:
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                waiting.put(pickle.load(pipe))
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(GRACE_SECONDS)
        _end()

    waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        _in_background(listen, requests)
        while True:
            handle(waiting.get(), reply)


def output_marker() -> Callable[[], object]:
    """For a worker to call before a reply that must not overtake what it has printed.

    It has a descriptor of its own, in case the user's code redirects standard error.
    """
    return functools.partial(os.write, os.dup(2), _END_OF_OUTPUT)


def _take_over_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Moves the pipes out of the way: the user's code reads nothing, and prints to stderr."""
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return pipes


def _in_background(read: Callable[[IO[bytes]], None], pipe: IO[bytes] | None) -> threading.Thread:
    thread = threading.Thread(target=read, args=(pipe,), daemon=True)
    thread.start()
    return thread


def _end() -> None:
    _kill_group(os.getpid())


def _kill_group(leader: int) -> None:
    """Ends a worker together with whatever it started, such as a replay server."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)
