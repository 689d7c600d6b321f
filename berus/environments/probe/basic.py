"""The probes of values, memory, exploration, kinds of action and pixels."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from dm_env import specs
from numpy.typing import NDArray

from berus.config import Natural, Range
from berus.environments.probe.base import Choices, Probe, Size, Vector, one_hot, vector_spec


@dataclasses.dataclass(kw_only=True, eq=False)
class Value(Probe):
    """One step. The state is shown one-hot, and the action with the same number pays 1."""

    states: Choices = 2

    def observation_spec(self) -> specs.Array:
        return vector_spec(self.states)

    def action_spec(self) -> specs.Array:
        return specs.DiscreteArray(self.states, name="action")

    def _start(self) -> None:
        self._state = int(self._random.integers(self.states))

    def _act(self, action: int) -> tuple[float, bool]:
        return action == self._state, True

    def _observe(self) -> Vector:
        return one_hot(self._state, self.states)


@dataclasses.dataclass(kw_only=True, eq=False)
class Discounting(Probe):
    """Action 0 takes `lure` and ends the episode. Action 1 gets 1, `delay` steps later.

    Only the first action counts. Waiting is right for a discount above lure ** (1 / delay).
    """

    delay: Size = 5
    lure: Annotated[float, Range(0, 1)] = 0.5

    def observation_spec(self) -> specs.Array:
        return vector_spec(self.delay + 1)

    def _start(self) -> None:
        self._waited = 0

    def _act(self, action: int) -> tuple[float, bool]:
        if self._waited == 0 and action == 0:
            return self.lure, True
        if self._waited == self.delay:
            return 1.0, True
        self._waited += 1
        return 0.0, False

    def _observe(self) -> Vector:
        return one_hot(self._waited, self.delay + 1)


@dataclasses.dataclass(kw_only=True, eq=False)
class Memory(Probe):
    """The first observation shows one of two cues. `delay` steps later, naming it pays 1.

    The other action pays -1. An observation is [cue 0, cue 1, share of the delay passed, asked].
    """

    delay: Size = 3

    def observation_spec(self) -> specs.Array:
        return vector_spec(4)

    def _start(self) -> None:
        self._cue, self._waited = int(self._random.integers(2)), 0

    def _act(self, action: int) -> tuple[float, bool]:
        if self._waited == self.delay:
            return 1.0 if action == self._cue else -1.0, True
        self._waited += 1
        return 0.0, False

    def _observe(self) -> Vector:
        cue = one_hot(self._cue, 2) * (self._waited == 0)
        return np.array([*cue, self._waited / self.delay, self._waited == self.delay], np.float32)


@dataclasses.dataclass(kw_only=True, eq=False)
class Exploration(Probe):
    """A lock that pays 1 for `length` right actions in a row. A wrong one pays `lure` and ends.

    The position is shown one-hot, and `layout` picks the combination. Acting at random opens it
    once in 2 ** length episodes.
    """

    length: Size = 10
    lure: Annotated[float, Range(0, 1)] = 0.01
    layout: Natural = 0

    def __post_init__(self) -> None:
        self._combination = np.random.RandomState(self.layout % 2**32).randint(2, size=self.length)

    def observation_spec(self) -> specs.Array:
        return vector_spec(self.length)

    def _start(self) -> None:
        self._position = 0

    def _act(self, action: int) -> tuple[float, bool]:
        if action != self._combination[self._position]:
            return self.lure, True
        if self._position == self.length - 1:
            return 1.0, True
        self._position += 1
        return 0.0, False

    def _observe(self) -> Vector:
        return one_hot(self._position, self.length)


@dataclasses.dataclass(kw_only=True, eq=False)
class Continuous(Probe):
    """One step. A target in [-0.8, 0.8] is shown; the reward is 1 - mean|action - target| / 0.4.

    That scale leaves a policy that ignores the target at most 0 on average.
    """

    dimensions: Size = 1

    def observation_spec(self) -> specs.Array:
        return specs.BoundedArray((self.dimensions,), np.float32, -1, 1, "observation")

    def action_spec(self) -> specs.Array:
        return specs.BoundedArray((self.dimensions,), np.float32, -1, 1, "action")

    def _start(self) -> None:
        self._target = self._random.uniform(-0.8, 0.8, self.dimensions).astype(np.float32)

    def _act(self, action: Vector) -> tuple[float, bool]:
        return 1 - float(np.abs(action - self._target).mean()) / 0.4, True

    def _observe(self) -> Vector:
        return self._target.copy()


@dataclasses.dataclass(kw_only=True, eq=False)
class Dials(Probe):
    """One step. Each dial shows a cue, one-hot, that stands for one of its positions.

    The reward is the share of dials that are set right. `layout` picks what the cues stand for.
    """

    dials: Size = 8
    positions: Choices = 10
    layout: Natural = 0

    def __post_init__(self) -> None:
        random = np.random.RandomState(self.layout % 2**32)
        self._meanings = np.array([random.permutation(self.positions) for _ in range(self.dials)])

    def observation_spec(self) -> specs.Array:
        return vector_spec(self.dials * self.positions)

    def action_spec(self) -> specs.Array:
        return specs.BoundedArray((self.dials,), np.int32, 0, self.positions - 1, "action")

    def _start(self) -> None:
        self._cues = self._random.integers(self.positions, size=self.dials)

    def _act(self, action: NDArray[np.int32]) -> tuple[float, bool]:
        return float(np.mean(action == self._meanings[np.arange(self.dials), self._cues])), True

    def _observe(self) -> Vector:
        return np.array([one_hot(cue, self.positions) for cue in self._cues]).ravel()


@dataclasses.dataclass(kw_only=True, eq=False)
class Mixed(Probe):
    """One step. An action picks a tool and aims it. A cue, one-hot, and a target are shown.

    Only the tool that the cue names pays: 1 less the distance from the target to where it lands,
    and at least 0. Tool i turns the aim by i / tools of a circle, so each needs an aim of its own.
    """

    tools: Choices = 3

    def observation_spec(self) -> specs.Array:
        return specs.BoundedArray((self.tools + 2,), np.float32, -1, 1, "observation")

    def action_spec(self) -> Any:
        aim = specs.BoundedArray((2,), np.float32, -1, 1, "aim")
        return {"aim": aim, "tool": specs.DiscreteArray(self.tools, name="tool")}

    def _start(self) -> None:
        self._cue = int(self._random.integers(self.tools))
        self._target = self._random.uniform(-0.6, 0.6, 2).astype(np.float32)

    def _act(self, action: Mapping[str, Any]) -> tuple[float, bool]:
        landed = complex(*action["aim"]) * np.exp(2j * np.pi * self._cue / self.tools)
        nearness = max(1 - abs(landed - complex(*self._target)), 0.0)
        return float(nearness * (action["tool"] == self._cue)), True

    def _observe(self) -> Vector:
        return np.array([*one_hot(self._cue, self.tools), *self._target], np.float32)


@dataclasses.dataclass(kw_only=True, eq=False)
class Pixels(Probe):
    """One step. A white square lies on a dark, noisy image, and naming its quarter pays 1.

    The quarters are numbered as one reads: 0 and 1 above, 2 and 3 below.
    """

    size: Annotated[int, Range(4, 256)] = 16

    def observation_spec(self) -> specs.Array:
        return specs.BoundedArray((self.size, self.size, 3), np.uint8, 0, 255, "observation")

    def action_spec(self) -> specs.Array:
        return specs.DiscreteArray(4, name="action")

    def render(self) -> NDArray[np.uint8]:
        return self._observe()

    def _start(self) -> None:
        half, side = self.size // 2, self.size // 4
        self._quarter = int(self._random.integers(4))
        corner = half * np.array(divmod(self._quarter, 2))
        top, left = corner + self._random.integers(half - side + 1, size=2)
        self._image = self._random.integers(64, size=(self.size, self.size, 3), dtype=np.uint8)
        self._image[top : top + side, left : left + side] = 255

    def _act(self, action: int) -> tuple[float, bool]:
        return action == self._quarter, True

    def _observe(self) -> NDArray[np.uint8]:
        return self._image.copy()
