"""The back end of `VectorEnvironment` that gives each environment a worker process."""

import contextlib
import copy
import functools
import itertools
import math
import pickle
import queue
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dm_env

from berus.environments.info import info_numbers
from berus.environments.vector_backend import Factory, close_environment, make_environment
from berus.errors import UsageError
from berus.payload import dumps
from berus.seeding import seed_globals
from berus.types import NestedArray
from berus.user_code import ObjectCode, UserCode, locate
from berus.worker_process import POLL_SECONDS, Worker, serve, stop

CLOSE_SECONDS = 30.0
"""How long an idle environment's `close` may take. It may have a video to finish."""

_Arguments = tuple[Any, ...]


class WorkerTraceback(Exception):
    """The cause of an exception from a worker. Its text is the traceback there."""


class Subprocesses:
    """Sends a request to every worker concerned before it waits for any."""

    resets_on_step = False

    def __init__(self, factory: Factory, seeds: Sequence[int]) -> None:
        code = locate(factory)
        self._inboxes: list[queue.SimpleQueue[Any]] = [queue.SimpleQueue() for _ in seeds]
        self._workers: list[Worker] = []
        self._request_ids = itertools.count()
        self._busy: set[int] = set()
        self._failures: dict[int, str] = {}
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.finalize)
            for inbox in self._inboxes:
                self._workers.append(Worker(main, inbox.put, _echo))
            paths = self._request("make", {index: (code, seed) for index, seed in enumerate(seeds)})
            # A factory that loads a file adds its folder, and observations may use its classes.
            sys.path += [folder for folder in paths[0] if folder not in sys.path]
            on_error.pop_all()

    def environment(self, index: int) -> "_Proxy":
        return _Proxy(lambda function, *rest: self._call(function, {index: rest})[0])

    def reset(self, indices: Sequence[int]) -> list[dm_env.TimeStep]:
        if len(set(indices)) < len(indices):
            return [self.reset([index])[0] for index in indices]
        return self._request("reset", dict.fromkeys(indices, ()))

    def step(self, actions: Sequence[NestedArray]) -> list[dm_env.TimeStep]:
        return self._request("step", {index: (action,) for index, action in enumerate(actions)})

    def call(self, function: Callable[..., Any], arguments: Sequence[_Arguments]) -> list[Any]:
        return self._call(function, dict(enumerate(arguments)))

    def info_numbers(self, index: int) -> dict[str, float]:
        return dict(self._request("info_numbers", {index: ()})[0])

    def close(self) -> None:
        idle = set(range(len(self._workers))) - self._busy - self._failures.keys()
        try:
            alive = [index for index in sorted(idle) if self._workers[index].process.poll() is None]
            self._request("close", dict.fromkeys(alive, ()), CLOSE_SECONDS)
        finally:
            self.finalize()

    def finalize(self) -> None:
        stop([w for index, w in enumerate(self._workers) if index not in self._failures])

    def _call(self, function: Callable[..., Any], arguments: Mapping[int, _Arguments]) -> list[Any]:
        try:
            code = locate(function)
        except UsageError as error:
            raise UsageError(str(error).replace("factory", "function")) from None
        return self._request("call", {index: (code, *own) for index, own in arguments.items()})

    def _request(
        self, method: str, arguments: Mapping[int, _Arguments], seconds: float = math.inf
    ) -> list[Any]:
        """Calls a method of `_WorkerEnvironment` in some workers, and raises the first error."""
        request_id, deadline = next(self._request_ids), time.monotonic() + seconds
        requests = {index: (request_id, method, dumps(own)) for index, own in arguments.items()}
        for index in requests.keys() & self._failures:
            raise RuntimeError(self._failures[index])
        for index, request in requests.items():
            self._busy.add(index)
            self._workers[index].send(request)
        replies = {index: self._reply(index, request_id, deadline) for index in requests}
        return [_unpack(index, *reply) for index, reply in replies.items()]

    def _reply(self, index: int, request_id: int, deadline: float) -> tuple[bytes, str | None]:
        worker = self._workers[index]
        while time.monotonic() < deadline:
            try:
                reply = self._inboxes[index].get(timeout=POLL_SECONDS)
            except queue.Empty:
                worker.reap_if_dead()
                continue
            if reply is None:
                stop([worker])
                summary = f"The process of environment {index} died ({worker.exit_reason()})."
                self._failures[index] = "\n".join([summary, *worker.last_lines.copy()])
                raise RuntimeError(self._failures[index])
            if reply[0] == request_id:  # An older one answers a request that Ctrl-C cut short.
                self._busy.discard(index)
                return reply[1], reply[2]
        raise TimeoutError(f"Environment {index} did not close in time, and was ended by force.")


class _Proxy:
    """Fetches the attributes of an environment in another process, and calls its methods there."""

    def __init__(self, run: Callable[..., Any]) -> None:
        self._run = run

    def __getattr__(self, name: str) -> Any:
        if name == "_run" or name.startswith("__"):
            raise AttributeError(name)
        is_method, value = self._run(_look_up, name)
        if not is_method:
            return value
        return lambda *args, **keywords: self._run(_call_method, name, args, keywords)

    def __deepcopy__(self, memo: Any) -> Any:
        """A copy of the environment itself, in this process."""
        return self._run(copy.deepcopy)


def _look_up(environment: dm_env.Environment, name: str) -> tuple[bool, Any]:
    value = getattr(environment, name)
    return (True, None) if callable(value) else (False, value)


def _call_method(
    environment: dm_env.Environment, name: str, args: _Arguments, keywords: Mapping[str, Any]
) -> Any:
    return getattr(environment, name)(*args, **keywords)


def _unpack(index: int, packed: bytes, trace: str | None) -> Any:
    if trace is None:
        return pickle.loads(packed)
    try:
        error = pickle.loads(packed)
    except Exception:  # Many exceptions cannot be rebuilt from their arguments.
        error = RuntimeError(f"Environment {index} raised {trace.splitlines()[-1]}")
    raise error from WorkerTraceback(f"in the process of environment {index}:\n{trace}")


def _echo(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def main() -> None:
    """The program of a worker."""
    with contextlib.closing(_WorkerEnvironment()) as environment:
        serve(functools.partial(_answer, environment))


class _WorkerEnvironment:
    """The environment in a worker."""

    def __init__(self) -> None:
        self._environment: Any = None

    def make(self, factory: UserCode, seed: int) -> list[str]:
        function = factory.load()
        seed_globals(seed)
        self._environment = make_environment(function, seed)
        return sys.path

    def reset(self) -> dm_env.TimeStep:
        return self._environment.reset()

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        return self._environment.step(action)

    def info_numbers(self) -> dict[str, float]:
        return info_numbers(self._environment)

    def call(self, function: ObjectCode, *arguments: Any) -> Any:
        return function.load()(self._environment, *arguments)

    def close(self) -> None:
        environment, self._environment = self._environment, None
        close_environment(environment)


def _answer(
    environment: _WorkerEnvironment,
    request: tuple[int, str, bytes],
    reply: Callable[[object], None],
) -> None:
    request_id, method, arguments = request
    packed, trace = b"", None
    try:
        packed = dumps(getattr(environment, method)(*pickle.loads(arguments)))
    except (Exception, SystemExit) as error:
        trace = traceback.format_exc().rstrip()
        with contextlib.suppress(Exception):
            packed = dumps(error)
    reply((request_id, packed, trace))
