"""What the games under the shifted tasks have in common."""

import numpy as np
from dm_env import specs

from berus.environments.probe.base import Probe, Vector


class VectorGame(Probe):
    """A game that shows `_inputs` numbers. `secrets` draws what stays the same in every episode.

    Its `optimal_return` is the best policy's mean return.
    """

    _inputs: int
    _choices = 2
    _steps: int

    def __init__(self, secrets: np.random.RandomState) -> None:
        """A game that has no secrets ignores them."""

    def observation_spec(self) -> specs.Array:
        return specs.Array((self._inputs,), np.float32, "observation")

    def action_spec(self) -> specs.Array:
        return specs.DiscreteArray(self._choices, name="action")

    def _lit(self, *indices: int) -> Vector:
        """An observation that is 1 at `indices` and 0 elsewhere."""
        vector = np.zeros(self._inputs, np.float32)
        for index in indices:
            vector[index] = 1
        return vector
