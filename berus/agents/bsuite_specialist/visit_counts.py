"""Tabular visit counts, and an exploration bonus that leads to seldom tried actions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

__all__ = ["TERMINAL", "VisitCounts"]

TERMINAL = 0
"""The state after a termination. It has no actions, and so no uncertainty."""

_UNTRIED = 1e-3
"""The count of an action that was never taken, so one such outweighs a thousand taken once."""
_DISCOUNT = 0.99
_SWEEP_PERIOD = 8
"""Steps between two sweeps of value iteration over all states."""


class VisitCounts:
    """Counts each action in each state, and remembers the state that it last led to.

    A state is a distinct observation. An action's uncertainty is `1 / count`, plus the discounted
    largest uncertainty in the next state, much as in the uncertainty Bellman equation (O'Donoghue
    et al. 2018). Value iteration carries that back to the start of the episode.

    Attributes:
        overflowed: Whether there have been more than `capacity` states. Counts say nothing where
            observations seldom recur, so they should then be ignored. It never turns False again.
    """

    def __init__(self, num_actions: int, capacity: int) -> None:
        self._capacity = capacity
        self._states: dict[int, int] = {}
        self._counts = np.full((num_actions, 1), np.inf)  # [A, S]
        self._successors = np.full((num_actions, 1), TERMINAL)  # [A, S]
        self._uncertainty = np.zeros(1)  # [S]: that of the most uncertain action.
        self._steps = 0
        self.overflowed = False

    def state(self, key: int, legal: Any = None) -> int:
        """The index of the observation whose hash is `key`. A new one is added, if there is room.

        Actions that are not `legal` get an infinite count, so that they never seem worth trying.
        """
        if key not in self._states:
            if len(self._states) == self._capacity:
                self.overflowed = True
                return TERMINAL
            self._states[key] = len(self._uncertainty)
            counts = np.full(len(self._counts), _UNTRIED)
            if legal is not None:
                counts[np.logical_not(legal)] = np.inf
            self._counts = np.column_stack([self._counts, counts])
            self._successors = np.column_stack([self._successors, np.full(len(counts), TERMINAL)])
            self._uncertainty = np.append(self._uncertainty, 1 / counts.min())
        return self._states[key]

    def record(self, state: int, action: int, successor: int) -> None:
        """Counts one transition, and updates the uncertainties."""
        self._counts[action, state] += 1
        self._successors[action, state] = successor
        self._uncertainty[state] = self._action_uncertainty(state).max()
        self._steps += 1
        if self._steps % _SWEEP_PERIOD == 0:
            self._uncertainty = self._action_uncertainty(slice(None)).max(axis=0)

    def bonuses(self, state: int) -> Any:
        """[A]: the square root of each action's uncertainty, minus the largest of those roots."""
        roots = np.sqrt(self._action_uncertainty(state))
        return roots - roots.max()

    def save(self) -> dict[str, Any]:
        """A copy of the tables, for a checkpoint."""
        return {
            "keys": np.array(list(self._states), np.int64),
            "counts": self._counts.copy(),
            "successors": self._successors.copy(),
            "uncertainty": self._uncertainty.copy(),
            "steps": self._steps,
            "closed": self.overflowed,
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Takes back what `save` gave."""
        keys = saved["keys"].tolist()
        self._states = {key: state for state, key in enumerate(keys, TERMINAL + 1)}
        self._counts, self._successors = saved["counts"].copy(), saved["successors"].copy()
        self._uncertainty = saved["uncertainty"].copy()
        self._steps, self.overflowed = saved["steps"], saved["closed"]

    def _action_uncertainty(self, states: int | slice) -> Any:
        next_uncertainty = self._uncertainty.take(self._successors[:, states])
        return 1 / self._counts[:, states] + _DISCOUNT * next_uncertainty
