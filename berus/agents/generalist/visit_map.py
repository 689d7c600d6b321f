"""A map of the observations that an actor has met, which leads it to what it has seldom tried."""

from collections.abc import Mapping
from typing import Any

import numpy as np

END = 0
"""The cell after a termination. Nothing can be tried from it."""

_UNTRIED = 1e-3
"""The count of an action that was never taken, so one such outweighs a thousand taken once."""
_DISCOUNT = 0.99
_SWEEP_PERIOD = 8


class VisitMap:
    """Counts each action in each cell, and remembers the cell that it last led to.

    An action's uncertainty is `1 / count`, plus the discounted largest uncertainty where it leads,
    much as in O'Donoghue et al. (2018). Value iteration carries that back to the start.

    Where observations seldom recur, counts say nothing. So a map that outgrows its `capacity`
    closes for good.
    """

    def __init__(self, num_actions: int, capacity: int) -> None:
        self._capacity = capacity
        self._cells: dict[int, int] = {}
        self._counts = np.full((num_actions, 1), np.inf)  # [A, cells]
        self._successors = np.full((num_actions, 1), END)  # [A, cells]
        self._uncertainty = np.zeros(1)  # [cells]: that of the most uncertain action.
        self._steps = 0
        self.closed = False

    def cell(self, key: int, legal: Any = None) -> int:
        """The cell of the observation with that hash. An illegal action is never worth a try."""
        if key not in self._cells:
            if len(self._cells) == self._capacity:
                self.closed = True
                return END
            self._cells[key] = len(self._uncertainty)
            counts = np.full(len(self._counts), _UNTRIED)
            if legal is not None:
                counts[np.logical_not(legal)] = np.inf
            self._counts = np.column_stack([self._counts, counts])
            self._successors = np.column_stack([self._successors, np.full(len(counts), END)])
            self._uncertainty = np.append(self._uncertainty, 1 / counts.min())
        return self._cells[key]

    def record(self, cell: int, action: int, successor: int) -> None:
        self._counts[action, cell] += 1
        self._successors[action, cell] = successor
        self._uncertainty[cell] = self._ahead(cell).max()
        self._steps += 1
        if self._steps % _SWEEP_PERIOD == 0:
            self._uncertainty = self._ahead(slice(None)).max(axis=0)

    def bonuses(self, cell: int) -> Any:
        """[A]: the root of each action's uncertainty, less the largest of them."""
        roots = np.sqrt(self._ahead(cell))
        return roots - roots.max()

    def save(self) -> dict[str, Any]:
        return {
            "keys": np.array(list(self._cells), np.int64),
            "counts": self._counts.copy(),
            "successors": self._successors.copy(),
            "uncertainty": self._uncertainty.copy(),
            "steps": self._steps,
            "closed": self.closed,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._cells = {key: cell for cell, key in enumerate(state["keys"].tolist(), END + 1)}
        self._counts, self._successors = state["counts"].copy(), state["successors"].copy()
        self._uncertainty = state["uncertainty"].copy()
        self._steps, self.closed = state["steps"], state["closed"]

    def _ahead(self, cells: int | slice) -> Any:
        later = self._uncertainty.take(self._successors[:, cells])
        return 1 / self._counts[:, cells] + _DISCOUNT * later
