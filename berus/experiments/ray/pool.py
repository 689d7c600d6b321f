"""Workers on a Ray cluster.

Each Ray actor only keeps an ordinary worker process. So a task meets the same conditions as on
this machine, and a worker that crashes or grows is dealt with in the same way.
"""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray

from berus.experiments.pool import LocalPool, available_cores
from berus.experiments.ray import session
from berus.experiments.tasks import Event, Failed, Pool, Progress, Task
from berus.user_code import Modules, Parcel

_ATTEMPTS = 3


@contextlib.contextmanager
def ray_pool(
    address: str, size: int | None, modules: Modules, echo: Callable[[str], None]
) -> Iterator[Pool]:
    """Up to `size` workers; by default, one for each CPU of the cluster."""
    with session.session(address, size or available_cores()):
        cpus = max(1, int(ray.cluster_resources().get("CPU", 0)))
        yield _RayPool(size or cpus, modules, echo)


class SweepWorker:
    """The Ray actor."""

    def __init__(self) -> None:
        self._lines: collections.deque[str] = collections.deque()
        self._pool = LocalPool(1, self._lines.append)

    def ready(self) -> None:
        pass

    def follow(self, task: Parcel | None = None) -> tuple[Event, list[str]]:
        """The next event of the task, which may be a new one, and the lines that it has printed."""
        if task is not None:
            self._events = self._pool.run([functools.partial(_run_parcel, task)])
        _, event = next(self._events)
        if not isinstance(event, Progress):
            next(self._events, None)
        return event, [self._lines.popleft() for _ in range(len(self._lines))]


def _run_parcel(task: Parcel, report_progress: Callable[[float], None]) -> Any:
    return task.open()(report_progress)


class _RayPool:
    sees_our_files = False

    def __init__(self, size: int, modules: Modules, echo: Callable[[str], None]) -> None:
        self._size, self._modules, self._echo = size, modules, echo
        self._calls: dict[Any, tuple[Any, int | None]] = {}
        """For each unanswered call, the worker and the number of its task, once it has one."""

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Event]]:
        try:
            for _ in range(min(self._size, len(tasks))):
                self._hire()
            yield from self._run(tasks)
        finally:
            while self._calls:
                session.dismiss(self._calls.popitem()[1][0])

    def _run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Event]]:
        waiting = collections.deque(range(len(tasks)))
        deaths: collections.Counter[int | None] = collections.Counter()
        patience = session.Patience("a worker", self._echo)
        while (busy := any(n is not None for _, n in self._calls.values())) or waiting:
            patience.reset() if busy else patience.check()
            for call in ray.wait(list(self._calls), timeout=1)[0]:
                worker, number = self._calls.pop(call)
                try:
                    event, lines = session.result(call) or (None, [])
                except session.Died as death:
                    deaths[number] += 1
                    if number is None and deaths[None] >= _ATTEMPTS * self._size:
                        raise ConnectionError(
                            f"Workers die as they start. Has every node berus? {death.__cause__}"
                        ) from None
                    self._hire()
                    if number is not None and deaths[number] < _ATTEMPTS:
                        waiting.appendleft(number)
                    elif number is not None:
                        summary = f"Its Ray worker died {_ATTEMPTS} times: {death}"
                        yield number, Failed(summary, str(death.__cause__))
                    continue
                for line in lines:
                    self._echo(line)
                if isinstance(event, Progress):
                    self._calls[worker.follow.remote()] = worker, number
                elif waiting:
                    task = Parcel(tasks[waiting[0]], self._modules)
                    self._calls[worker.follow.remote(task)] = worker, waiting.popleft()
                else:
                    session.dismiss(worker)
                if number is not None and event is not None:
                    yield number, event

    def _hire(self) -> None:
        worker = session.spawn(SweepWorker, num_cpus=1)
        self._calls[worker.ready.remote()] = worker, None
