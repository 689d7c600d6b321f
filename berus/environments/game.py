"""dm_env's rules for episodes, for the small games that are written or adapted here."""

import abc
import colorsys
import functools
import math
from typing import Any

import dm_env
import numpy as np
from dm_env import specs
from numpy.typing import NDArray

from berus.errors import Mismatch
from berus.layout import Layout
from berus.types import NestedArray


class Game(dm_env.Environment):
    """Starts and ends episodes and checks actions, so that a game need only hold its rules."""

    _step_limit: float = math.inf
    _steps: int | None = None
    """Actions taken in this episode, or None between episodes."""

    @abc.abstractmethod
    def _start(self) -> None:
        """Sets up an episode."""

    @abc.abstractmethod
    def _act(self, action: Any) -> tuple[float, bool]:
        """The reward, and whether the game is over."""

    @abc.abstractmethod
    def _observe(self) -> NestedArray:
        """A new array for the present state."""

    def reset(self) -> dm_env.TimeStep:
        self._steps = 0
        self._start()
        return dm_env.restart(self._observe())

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        if self._steps is None:
            return self.reset()
        reward, over = self._act(self._checked(action))
        self._steps += 1
        observation = self._observe()
        if not over and self._steps < self._step_limit:
            return dm_env.transition(float(reward), observation)
        self._steps = None
        return (dm_env.termination if over else dm_env.truncation)(float(reward), observation)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_actions"}

    def _checked(self, action: NestedArray) -> Any:
        spec, layout = self._actions
        try:
            action = layout.unpack(layout.pack(action))
            if isinstance(spec, specs.DiscreteArray) and not 0 <= action < spec.num_values:
                raise Mismatch(f"is {action}; expected a whole number from 0 to {spec.maximum}.")
        except Mismatch as error:
            raise error.within("action") from None
        return action

    @functools.cached_property
    def _actions(self) -> tuple[specs.Array, Layout]:
        return self.action_spec(), Layout.of_spec(self.action_spec())


def draw_planes(planes: NDArray[Any], cell: int = 16) -> NDArray[np.uint8]:
    """An RGB picture of [H, W, C] planes, with a hue for each and the later ones on top."""
    count = planes.shape[-1]
    hues = [colorsys.hsv_to_rgb(plane / count, 0.6, 255) for plane in range(count)]
    palette = np.array([(0, 0, 0), *hues], np.uint8)
    top = ((planes > 0) * np.arange(1, count + 1)).max(axis=-1)
    return np.asarray(palette[top].repeat(cell, axis=0).repeat(cell, axis=1))
