"""The agent that every other should beat."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tree

from berus._layout import array_specs, spec_from_json, spec_to_json, unpacker
from berus._multi_agent import legal_field
from berus.agents._numpy_definition import NumpyDefinition
from berus.agents._policy import Policy
from berus.specs import BoundedArray
from berus.types import NestedArray, NestedSpec

_BLOCK = 256


class Random(NumpyDefinition):
    """Uniformly random legal actions, or standard normal ones where the spec has no bounds."""

    nested_rewards = True
    _joins_teams = True

    def _policy(self, rng: np.random.Generator, count: int, *, evaluation: bool) -> Policy:
        return RandomPolicy(self.spec.actions, rng)


class RandomPolicy(Policy):
    def __init__(self, spec: NestedSpec, rng: np.random.Generator) -> None:
        self._spec = spec
        self._rng = rng
        self._drawn: list[NestedArray] = []  # One draw costs nearly as much as a block of them.

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        while len(self._drawn) < len(observations):
            leaves = [_random_values(leaf, self._rng, _BLOCK) for leaf in tree.flatten(self._spec)]
            self._drawn += map(unpacker(self._spec), zip(*leaves, strict=True))
        return [self._legal(self._drawn.pop(), observation) for observation in observations]

    def _legal(self, action: NestedArray, observation: NestedArray) -> NestedArray:
        legal = None if type(observation) is np.ndarray else legal_field(observation)
        if legal is None or np.ndim(action) or not np.any(legal) or legal[int(action)]:
            return action
        return action.dtype.type(self._rng.choice(np.flatnonzero(legal)))

    def save(self) -> dict[str, Any]:
        leaves = map(tree.flatten, self._drawn)
        return {"drawn": [np.stack(column) for column in zip(*leaves, strict=True)]}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._drawn = list(map(unpacker(self._spec), zip(*state["drawn"], strict=True)))

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> "RandomPolicy":
        spec = spec_from_json(saved["spec"])
        leaves = [
            BoundedArray(leaf.shape, leaf.dtype, *bounds)
            for leaf, bounds in zip(tree.flatten(spec), saved["bounds"], strict=True)
        ]
        return cls(unpacker(spec)(leaves), rng)

    def anew(self, rng: np.random.Generator) -> "RandomPolicy":
        return RandomPolicy(self._spec, rng)

    def export(self) -> dict[str, Any]:
        bounds = list(map(_bounds, tree.flatten(self._spec)))
        return {"kind": "random", "spec": spec_to_json(array_specs(self._spec)), "bounds": bounds}


def _bounds(spec: Any) -> tuple[Any, Any]:
    low, high = (-np.inf, np.inf) if spec.dtype.kind == "f" else (0, 1)
    return getattr(spec, "minimum", low), getattr(spec, "maximum", high)


def _random_values(spec: Any, rng: np.random.Generator, count: int) -> Any:
    shape, dtype = (count, *spec.shape), spec.dtype
    low, high = _bounds(spec)
    if dtype.kind != "f":
        return rng.integers(low, high, shape, dtype, endpoint=True)
    bounded = np.isfinite(low) & np.isfinite(high)
    fraction = rng.random(shape)
    inside = np.where(bounded, low, 0) * (1 - fraction) + np.where(bounded, high, 0) * fraction
    values = np.where(bounded, inside, rng.standard_normal(shape))
    return np.clip(values.astype(dtype), low, high)
