"""Decides, for each episode, whether the explorer or the exploiter plays it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import dm_env
import numpy as np

from berus.agents.traced_policy import Trace, TracedPolicy
from berus.types import NestedArray

__all__ = ["ExplorationSchedule", "ExploringPolicy"]

_LONGEST_TURN = 2_000
"""After this many steps of one episode, the player is chosen again."""
_HASTE = 3.0
_IDLE = 0.4
"""The exploiter is idle if its steps meet a reward or a cost less than this often, relative to the
explorer's. Costs have then taught it to do nothing, which says little about what the task pays."""


class ExplorationSchedule:
    """The explorer's share of the episodes. It falls as the exploiter proves to earn more.

    With n episodes of the explorer so far, a lead `d` in mean return, and `v` the sum of the two
    returns' variances, the share is `most / (1 + 3n * d^2 / (d^2 + v))`. So exploring goes on where
    it costs nothing, and elsewhere takes about the square root of the number of episodes.

    Attributes:
        counts: The episodes of the exploiter, and of the explorer.
        means: For each, running means of the return, its square, and the share of rewarded steps.
    """

    def __init__(self, most: float) -> None:
        self._most = most
        self.counts, self.means = np.zeros(2), np.zeros((2, 3))

    def record(self, explored: bool, total: float, rewarded: float) -> None:
        """Adds an episode with the return `total`. The latest quarter of them count the most."""
        player = int(explored)
        self.counts[player] += 1
        rate = 4 / (3 + self.counts[player])
        self.means[player] += rate * (np.array([total, total**2, rewarded]) - self.means[player])

    def share(self) -> float:
        """The probability that the explorer plays the next episode."""
        (own, own_square, own_rewarded), (other, other_square, other_rewarded) = self.means.tolist()
        lead = own - other
        if lead <= 0 or own_rewarded <= _IDLE * other_rewarded:
            return self._most
        variance = max(own_square - own**2 + other_square - other**2, 0)
        return float(self._most / (1 + _HASTE * self.counts[1] * lead**2 / (lead**2 + variance)))


@dataclasses.dataclass
class _Turn:
    explores: bool
    steps: int = 0
    rewarded: int = 0
    total: float = 0.0


class ExploringPolicy(TracedPolicy):
    """The policy in training. It sets "explores", "stickiness" and any "episodes" in the state.

    Where one step changes little, only a held action gets anywhere. So in half of its episodes the
    explorer tends to repeat its last action, for a mean time from 1 to `longest_hold` steps.
    """

    def __init__(
        self, act: Trace, start: Trace, rng: np.random.Generator, share: float, longest_hold: float
    ) -> None:
        super().__init__(act, start, rng)
        self.schedule = ExplorationSchedule(share)
        self._longest_hold = longest_hold
        self._fields = set(self.get_state(0))
        self._turns: dict[int, _Turn] = {}

    def reset(self, index: int) -> None:
        super().reset(index)
        self._start_turn(index)

    def observe(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        super().observe(index, action, next_timestep)
        turn, reward = self._turns[index], float(next_timestep.reward)
        turn.steps += 1
        turn.rewarded += reward != 0
        turn.total += reward
        if next_timestep.last() or turn.steps == _LONGEST_TURN:
            self.schedule.record(turn.explores, turn.total, turn.rewarded / turn.steps)
            if not next_timestep.last():
                self._start_turn(index)
                if "size" in self._fields:  # One small draw must not last for an endless episode.
                    self.set_state(index, "size", (2 * self.rng.random()) ** 0.5)

    def save(self) -> dict[str, Any]:
        return {"counts": self.schedule.counts.copy(), "means": self.schedule.means.copy()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.schedule.counts, self.schedule.means = state["counts"].copy(), state["means"].copy()

    def _start_turn(self, index: int) -> None:
        explores = self.rng.random() < self.schedule.share()
        hold = self._longest_hold ** max(self.rng.uniform(-1, 1), 0) if explores else 1
        self._turns[index] = _Turn(explores)
        self.set_state(index, "explores", explores)
        self.set_state(index, "stickiness", 1 - 1 / hold)
        if "episodes" in self._fields:
            self.set_state(index, "episodes", self.schedule.counts.sum())
