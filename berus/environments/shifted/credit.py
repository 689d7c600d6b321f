"""Games that pay for an action long after it."""

import numpy as np

from berus.environments.probe.base import Vector
from berus.environments.shifted.base import VectorGame


class EarlyChoice(VectorGame):
    """Only the first action counts: the last step pays 1 if it fitted the cue, and otherwise -1.

    The cue, the choice and the share of the episode that has passed stay in view, so the game
    needs no memory.
    """

    LENGTH, CUES = 25, 4
    _inputs = CUES + 3

    def __init__(self, secrets: np.random.RandomState) -> None:
        self.fitting: list[int] = (secrets.permutation(self.CUES) % 2).tolist()

    def _start(self) -> None:
        self._cue, self._choice = int(self._random.integers(self.CUES)), 0

    def _act(self, action: int) -> tuple[float, bool]:
        if self._steps == 0:
            self._choice = action
        if self._steps < self.LENGTH - 1:
            return 0.0, False
        return 1.0 if self._choice == self.fitting[self._cue] else -1.0, True

    def _observe(self) -> Vector:
        vector = self._lit(self._cue)
        vector[self.CUES + self._choice] = self._steps > 0
        vector[-1] = self._steps / self.LENGTH
        return vector


class Tally(VectorGame):
    """Each step shows a cue. The last pays the share of actions that fitted, less that of the rest.

    The tally is never shown, so no observation tells a good action's outcome from a bad one's. An
    observation is the cue, one-hot, and the share of the episode that has passed.
    """

    LENGTH, CUES = 10, 6
    _inputs = CUES + 1

    def __init__(self, secrets: np.random.RandomState) -> None:
        self.fitting: list[int] = (secrets.permutation(self.CUES) % 2).tolist()

    def _start(self) -> None:
        self._cues: list[int] = self._random.integers(self.CUES, size=self.LENGTH + 1).tolist()
        self._tally = 0

    def _act(self, action: int) -> tuple[float, bool]:
        self._tally += 1 if action == self.fitting[self._cues[self._steps]] else -1
        over = self._steps == self.LENGTH - 1
        return self._tally / self.LENGTH if over else 0.0, over

    def _observe(self) -> Vector:
        vector = self._lit(self._cues[self._steps])
        vector[-1] = self._steps / self.LENGTH
        return vector
