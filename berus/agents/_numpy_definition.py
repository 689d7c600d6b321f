"""The base of the agents that never load TensorFlow."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from berus.agents._definition import AgentDefinition
from berus.agents._weights import check_shapes, checked_copies


class NumpyDefinition(AgentDefinition):
    """Its `_policy` both acts and learns, in the arrays that are the definition's attributes."""

    _joins_teams = False

    @classmethod
    def _prepare_framework(cls, seed: int) -> None:
        pass

    def _read_weights(self) -> Mapping[str, Sequence[Any]]:
        return checked_copies(self._arrays())

    def _assign_weights(self, values: Mapping[str, Sequence[Any]]) -> None:
        check_shapes(self._arrays(), values)
        for name, [array] in self._arrays().items():
            array[...] = values[name][0]

    def _arrays(self) -> dict[str, list[Any]]:
        return {name: [x] for name, x in vars(self).items() if isinstance(x, np.ndarray)}


def best_of(scores: Any, rng: np.random.Generator) -> int:
    """The index of the highest score. Ties are broken at random."""
    best = np.flatnonzero(scores == scores.max())
    return int(best[0] if len(best) == 1 else rng.choice(best))
