"""Running totals that several loops and learners can share."""

import threading
from collections.abc import Mapping
from typing import Any

from berus.core import Saveable
from berus.loggers.throttle import Throttle

Counts = dict[str, Any]


class Counter(Saveable[Mapping[str, Counts]]):
    """Named totals, safe to use from several threads.

    A counter with a `parent` passes its increments on at most once in `time_delta` seconds, and
    learns the parent's totals in return. With a `prefix`, "steps" is counted as "PREFIX_steps";
    `return_only_prefixed` then reports this counter's own totals alone, without the prefix.
    """

    def __init__(
        self,
        parent: "Counter | None" = None,
        prefix: str = "",
        time_delta: float = 1.0,
        return_only_prefixed: bool = False,
    ) -> None:
        self._parent = parent
        self._prefix = f"{prefix}_" if prefix else ""
        self._time_delta = time_delta
        self._only_prefixed = return_only_prefixed
        self._lock = threading.Lock()
        self._unsent: Counts = {}
        self._parent_totals: Counts = {}
        self._sync = Throttle(time_delta)

    def increment(self, **counts: float) -> Counts:
        """Adds to the named totals, and returns all totals."""
        with self._lock:
            for name, amount in counts.items():
                self._unsent[name] = self._unsent.get(name, 0) + amount
            own = {self._prefix + name: amount for name, amount in self._unsent.items()}
            if self._parent is not None and self._sync.ready():
                self._parent_totals = self._parent.increment(**own)
                self._unsent, own = {}, {}
            totals = dict(self._parent_totals)
        for name, amount in own.items():
            totals[name] = totals.get(name, 0) + amount
        if not self._only_prefixed:
            return totals
        return {
            name.removeprefix(self._prefix): amount
            for name, amount in totals.items()
            if name.startswith(self._prefix)
        }

    def get_counts(self) -> Counts:
        """All totals."""
        return self.increment()

    def get_steps_key(self) -> str:
        """The name under which this counter reports its steps."""
        return "steps" if self._only_prefixed else f"{self._prefix}steps"

    def save(self) -> Mapping[str, Counts]:
        with self._lock:
            return {"counts": dict(self._unsent), "cache": dict(self._parent_totals)}

    def restore(self, state: Mapping[str, Counts]) -> None:
        with self._lock:
            self._unsent = dict(state["counts"])
            self._parent_totals = dict(state["cache"])
            self._sync = Throttle(self._time_delta)
