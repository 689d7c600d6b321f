"""What a pool of workers is asked to do, and what it answers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

Task = Callable[[Callable[[float], None]], Any]
"""Runs in a worker. Its argument takes the fraction of the work that is done."""


class Progress(NamedTuple):
    fraction: float


class Done(NamedTuple):
    value: Any


class Failed(NamedTuple):
    summary: str
    details: str
    """The traceback, or a dead worker's last output."""


Event = Progress | Done | Failed


class Pool(Protocol):
    sees_our_files: bool

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Event]]:
        """Starts `tasks` in order. Yields events by task number; each ends as Done or Failed."""
