"""The probes in which an agent walks on a grid."""

import dataclasses
from typing import Annotated

import numpy as np
from dm_env import specs
from numpy.typing import NDArray

from berus.config import Natural, Range
from berus.environments.game import draw_planes
from berus.environments.probe.base import Probe, Size

Cell = tuple[int, int]


class _Grid(Probe):
    """The actions are up, right, down and left. The planes show walls, goal and walker."""

    _MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
    _planes: NDArray[np.bool_]
    """Without the walker."""
    _position: Cell

    def observation_spec(self) -> specs.Array:
        return specs.BoundedArray(self._planes.shape, bool, False, True, "observation")

    def action_spec(self) -> specs.Array:
        return specs.DiscreteArray(4, name="action")

    def render(self) -> NDArray[np.uint8]:
        return draw_planes(self._observe())

    def _moved(self, cell: Cell, action: int) -> Cell:
        down, right = self._MOVES[action]
        row, column = cell[0] + down, cell[1] + right
        return cell if self._planes[row, column, 0] else (row, column)

    def _act(self, action: int) -> tuple[float, bool]:
        self._position = self._moved(self._position, action)
        arrived = bool(self._planes[(*self._position, 1)])
        return arrived, arrived

    def _observe(self) -> NDArray[np.bool_]:
        planes = self._planes.copy()
        planes[(*self._position, 2)] = True
        return planes


@dataclasses.dataclass(kw_only=True, eq=False)
class Maze(_Grid):
    """A walk from the top left to the bottom right of `rooms` by `rooms` rooms.

    `layout` picks the walls. Reaching the goal pays 1. An episode is truncated after
    10 * rooms ** 2 steps, and each step costs 1 over that number.
    """

    rooms: Annotated[int, Range(2, 50)] = 3
    layout: Natural = 0

    def __post_init__(self) -> None:
        side = 2 * self.rooms + 1
        self._goal, self._step_limit = (side - 2, side - 2), 10 * self.rooms**2
        self._planes = np.zeros((side, side, 3), bool)
        self._planes[..., 0] = True
        self._planes[(*self._goal, 1)] = True
        self._distance = self._dig(np.random.RandomState(self.layout % 2**32))

    @property
    def optimal_return(self) -> float:
        return 1 - self._distance / self._step_limit

    def _dig(self, random: np.random.RandomState) -> int:
        """Digs depth first, which leaves one way to the goal, and returns that way's length."""
        walls, trail, distance = self._planes[..., 0], [(1, 1)], 0
        walls[1, 1] = False
        while trail:
            row, column = trail[-1]
            if (row, column) == self._goal:
                distance = 2 * (len(trail) - 1)
            around = [(row + 2 * down, column + 2 * right) for down, right in self._MOVES]
            closed = [r for r in around if min(r) > 0 and max(r) < len(walls) and walls[r]]
            if closed:
                room = closed[random.randint(len(closed))]
                walls[room] = walls[(row + room[0]) // 2, (column + room[1]) // 2] = False
                trail.append(room)
            else:
                trail.pop()
        return distance

    def _start(self) -> None:
        self._position = (1, 1)

    def _act(self, action: int) -> tuple[float, bool]:
        reward, arrived = super()._act(action)
        return reward - 1 / self._step_limit, arrived


@dataclasses.dataclass(kw_only=True, eq=False)
class Navigation(_Grid):
    """Each episode has new walls, a new goal and a new start, on `size` by `size` cells.

    Reaching the goal pays 1. An episode is truncated after `slack` times the shortest way's steps.
    """

    size: Annotated[int, Range(2, 50)] = 5
    walls: Annotated[float, Range(0, 0.5)] = 0.25
    slack: Size = 2

    def __post_init__(self) -> None:
        self._planes = np.zeros((self.size + 2, self.size + 2, 3), bool)

    def _start(self) -> None:
        distances: dict[Cell, int] = {}
        while len(distances) < 2:
            self._planes[...] = True, False, False
            self._planes[1:-1, 1:-1, 0] = self._random.random((self.size, self.size)) < self.walls
            row, column = (1 + self._random.integers(self.size, size=2)).tolist()
            self._planes[row, column] = False, True, False
            distances = self._distances((row, column))
        self._position = list(distances)[self._random.integers(1, len(distances))]
        self._step_limit = self.slack * distances[self._position]

    def _distances(self, goal: Cell) -> dict[Cell, int]:
        distances, cells = {goal: 0}, [goal]
        for cell in cells:
            for action in range(len(self._MOVES)):
                if (reached := self._moved(cell, action)) not in distances:
                    distances[reached] = distances[cell] + 1
                    cells.append(reached)
        return distances
