"""What the probes and the shifted tasks share."""

from typing import Annotated

import numpy as np
from dm_env import specs
from numpy.typing import NDArray

from berus.config import Range
from berus.environments.game import Game

Size = Annotated[int, Range(1, 1000)]
Choices = Annotated[int, Range(2, 1000)]
Vector = NDArray[np.float32]


class Probe(Game):
    """A game whose best undiscounted return is known."""

    _random: np.random.Generator

    def seed(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    @property
    def optimal_return(self) -> float:
        """What the best policy gets in every episode."""
        return 1.0

    def action_spec(self) -> specs.Array:
        return specs.DiscreteArray(2, name="action")


def vector_spec(size: int) -> specs.Array:
    return specs.BoundedArray((size,), np.float32, 0, 1, "observation")


def one_hot(index: int, size: int) -> Vector:
    vector = np.zeros(size, np.float32)
    vector[index] = 1
    return vector
