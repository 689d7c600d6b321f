"""Games whose one real reward is out of a random policy's reach."""

import math

import numpy as np
from dm_env import specs

from berus.environments.probe.base import Vector
from berus.environments.shifted.base import VectorGame


class Sea(VectorGame):
    """bsuite's deep sea. Each step goes down a row, and a column to the left or to the right.

    Which action goes right is a secret of each cell. Going right costs a little, and doing so at
    every step pays 1. The row and the column are each shown one-hot.
    """

    DEPTH, COST = 20, 0.01
    _inputs = 2 * DEPTH

    def __init__(self, secrets: np.random.RandomState) -> None:
        self.rightward: list[list[int]] = secrets.randint(2, size=(self.DEPTH,) * 2).tolist()

    @property
    def optimal_return(self) -> float:
        return 1 - self.COST

    def _start(self) -> None:
        self._column = 0

    def _act(self, action: int) -> tuple[float, bool]:
        right = action == self.rightward[self._steps][self._column]
        self._column = self._column + 1 if right else max(self._column - 1, 0)
        reward = (self._column == self.DEPTH) - right * self.COST / self.DEPTH
        return reward, self._steps == self.DEPTH - 1

    def _observe(self) -> Vector:
        if self._steps == self.DEPTH:
            return self._lit()
        return self._lit(self._steps, self.DEPTH + self._column)


class Lock(VectorGame):
    """Each level has two live lanes and a dead one. Reaching the end alive pays 1.

    In a live lane, one secret action leads to either live lane of the next level, at random. The
    others pay `LURE` and lead to the dead lane. That lasts as long, so a bonus for staying in the
    game is no help. The level and the lane are each shown one-hot.
    """

    DEPTH, LURE, DEAD = 20, 0.05, 2
    _inputs, _choices = DEPTH + 3, 3

    def __init__(self, secrets: np.random.RandomState) -> None:
        self.combination: list[list[int]] = secrets.randint(3, size=(self.DEPTH, 2)).tolist()

    def _start(self) -> None:
        self._lanes: list[int] = self._random.integers(2, size=self.DEPTH + 1).tolist()
        self._is_alive = True

    def _act(self, action: int) -> tuple[float, bool]:
        level = self._steps
        over = level == self.DEPTH - 1
        if self._is_alive and action != self.combination[level][self._lanes[level]]:
            self._is_alive = False
            return self.LURE, over
        return over and self._is_alive, over

    def _observe(self) -> Vector:
        if self._steps == self.DEPTH:
            return self._lit()
        lane = self._lanes[self._steps] if self._is_alive else self.DEAD
        return self._lit(self._steps, self.DEPTH + lane)


class Room(VectorGame):
    """A point in the unit square must get around a wall to a goal, which pays 1.

    It sees its position, and sets its velocity. A move that would enter the wall is not made.

        +-----------+
        |           |
        |     #     |
        |     #     |
        | S   #   G |
        +-----------+
    """

    SPEED, GOAL, RADIUS = 0.05, (0.9, 0.1), 0.1
    WALL_LEFT, WALL_RIGHT, WALL_TOP = 0.45, 0.55, 0.7
    _inputs, _step_limit = 2, 100

    def action_spec(self) -> specs.Array:
        return specs.BoundedArray((2,), np.float32, -1, 1, "action")

    def _start(self) -> None:
        self._x, self._y = self._random.uniform(0.05, 0.15, 2).tolist()

    def _velocity(self, action: Vector) -> list[float]:
        return [min(max(part, -1.0), 1.0) for part in action.tolist()]

    def _act(self, action: Vector) -> tuple[float, bool]:
        right, up = self._velocity(action)
        x = min(max(self._x + self.SPEED * right, 0.0), 1.0)
        y = min(max(self._y + self.SPEED * up, 0.0), 1.0)
        # The wall is thicker than a step is long, so none jumps it.
        if not (self.WALL_LEFT < x < self.WALL_RIGHT and y < self.WALL_TOP):
            self._x, self._y = x, y
        arrived = math.dist((self._x, self._y), self.GOAL) < self.RADIUS
        return arrived, arrived

    def _observe(self) -> Vector:
        return np.array((self._x, self._y), np.float32)


class SteppedRoom(Room):
    """`Room` with the actions up, right, down and left. Each slips, so there is no grid."""

    _MOVES, _SLIP = ((0, 1), (1, 0), (0, -1), (-1, 0)), 0.2

    def action_spec(self) -> specs.Array:
        return specs.DiscreteArray(len(self._MOVES), name="action")

    def _velocity(self, action: int) -> list[float]:  # type: ignore[override]
        return [part + self._SLIP * (2 * self._random.random() - 1) for part in self._MOVES[action]]
