"""The agent that every other should beat."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tree

from berus._layout import unpacker
from berus.agents._definition import AgentDefinition
from berus.agents._policy import Policy
from berus.types import NestedArray, NestedSpec

_BLOCK = 256


class Random(AgentDefinition):
    """Uniformly random actions, or standard normal ones where the spec has no bounds."""

    nested_rewards = True
    _uses_tensorflow = False

    def _policy(self, rng: np.random.Generator, count: int, *, evaluation: bool) -> Policy:
        return RandomPolicy(self.spec.actions, rng)


class RandomPolicy(Policy):
    def __init__(self, spec: NestedSpec, rng: np.random.Generator) -> None:
        self._spec = spec
        self._rng = rng
        self._drawn: list[NestedArray] = []  # One draw costs nearly as much as a block of them.

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        while len(self._drawn) < len(observations):
            leaves = [random_values(leaf, self._rng, _BLOCK) for leaf in tree.flatten(self._spec)]
            self._drawn += map(unpacker(self._spec), zip(*leaves, strict=True))
        return [self._drawn.pop() for _ in observations]


def random_values(spec: Any, rng: np.random.Generator, count: int) -> Any:
    shape, dtype = (count, *spec.shape), spec.dtype
    if dtype.kind != "f":
        low, high = getattr(spec, "minimum", 0), getattr(spec, "maximum", 1)
        return rng.integers(low, high, shape, dtype, endpoint=True)
    low, high = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    bounded = np.isfinite(low) & np.isfinite(high)
    fraction = rng.random(shape)
    inside = np.where(bounded, low, 0) * (1 - fraction) + np.where(bounded, high, 0) * fraction
    values = np.where(bounded, inside, rng.standard_normal(shape))
    return np.clip(values.astype(dtype), low, high)
