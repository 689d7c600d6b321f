"""Games whose action is more than one choice."""

import itertools

import numpy as np
from dm_env import specs
from numpy.typing import NDArray

from berus.environments.probe.base import Vector
from berus.environments.shifted.base import VectorGame
from berus.errors import Mismatch


class Hover(VectorGame):
    """A point in a cube must fly to the centre, and stay there against a steady wind.

    It sees its position, and sets its velocity. Each axis pays by how near the centre it is, and
    nothing beyond `REACH`. Staying takes an action that is neither at a bound nor midway.
    """

    SPEED, REACH, WIND = 0.25, 0.5, (0.4, -0.3, 0.2)
    LENGTH = _step_limit = 25
    _inputs = len(WIND)

    @property
    def optimal_return(self) -> float:
        """Full speed until the centre, averaged over a fine grid of starts."""
        starts = np.linspace(-1, 1, 2001)[1::2, None, None]  # [starts, 1, 1]
        speeds = self.SPEED * (1 - np.sign(starts) * np.array(self.WIND))  # [starts, 1, axes]
        times = np.arange(1, self.LENGTH + 1)[:, None]  # [steps, 1]
        distances = np.maximum(np.abs(starts) - times * speeds, 0)
        return float(np.maximum(1 - distances / self.REACH, 0).mean())

    def action_spec(self) -> specs.Array:
        return specs.BoundedArray((self._inputs,), np.float32, -1, 1, "action")

    def _start(self) -> None:
        self._position: list[float] = self._random.uniform(-1, 1, self._inputs).tolist()

    def _act(self, action: Vector) -> tuple[float, bool]:
        nearness = 0.0
        for axis, push in enumerate(action.tolist()):
            velocity = min(max(push, -1.0), 1.0) + self.WIND[axis]
            self._position[axis] = min(max(self._position[axis] + self.SPEED * velocity, -1.0), 1.0)
            nearness += max(1 - abs(self._position[axis]) / self.REACH, 0.0)
        return nearness / self._inputs / self.LENGTH, False

    def _observe(self) -> Vector:
        return np.array(self._position, np.float32)


class Dials(VectorGame):
    """Four dials are set at once. Each shows a cue, one-hot, that secretly stands for a setting.

    A step pays by the square of the share of dials that are right, and does not say which they are.
    """

    SETTINGS = (2, 3, 4, 5)
    LENGTH = _step_limit = 10
    _inputs = sum(SETTINGS)
    _STARTS = (0, *itertools.accumulate(SETTINGS[:-1]))

    def __init__(self, secrets: np.random.RandomState) -> None:
        self.meanings = [int(x) for count in self.SETTINGS for x in secrets.permutation(count)]
        """The setting that each input stands for."""

    def action_spec(self) -> specs.Array:
        highest = np.subtract(self.SETTINGS, 1)
        return specs.BoundedArray(highest.shape, np.int32, 0, highest, "action")

    def _start(self) -> None:
        cues = self._random.random((self.LENGTH + 1, len(self.SETTINGS))) * self.SETTINGS
        self._cues: list[list[int]] = (cues.astype(int) + self._STARTS).tolist()

    def _act(self, action: NDArray[np.int32]) -> tuple[float, bool]:
        right, cues = 0, self._cues[self._steps]
        for setting, count, cue in zip(action.tolist(), self.SETTINGS, cues, strict=True):
            if not 0 <= setting < count:
                problem = f"is {action}; expected whole numbers from 0 to below {self.SETTINGS}."
                raise Mismatch(problem, "action")
            right += setting == self.meanings[cue]
        return (right / len(cues)) ** 2 / self.LENGTH, False

    def _observe(self) -> Vector:
        return self._lit(*self._cues[self._steps])
