"""Random actions: the baseline that every other agent should beat.

It takes any action spec, learns nothing and does not load TensorFlow. Where an observation has the
field `legal_actions`, it keeps to those.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tree

from berus.agents.definition import NumpyDefinition
from berus.agents.policy import (
    Policy,
    PolicyContext,
    legal_field,
    make_legal,
    spec_from_state,
    spec_to_state,
)
from berus.readings import working_bounds
from berus.types import NestedArray, NestedSpec

__all__ = ["Random", "RandomPolicy"]

_BLOCK_SIZE = 256
"""Actions sampled at once. NumPy takes nearly as long to sample one as to sample a block."""


class Random(NumpyDefinition):
    """Uniformly random legal actions, or standard normal ones where the spec has no bounds."""

    nested_rewards = True
    obeys_masks = True
    supports_teams = True

    def make_policy(self, context: PolicyContext) -> Policy:
        """The same policy for training and for evaluation."""
        return RandomPolicy(self.spec.actions, context.rng)


class RandomPolicy(Policy):
    """Samples actions from an action spec, which may be a nest."""

    def __init__(self, spec: NestedSpec, rng: np.random.Generator) -> None:
        self._spec = spec
        self._rng = rng
        self._unused: list[NestedArray] = []

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        while len(self._unused) < len(observations):
            leaves = [_sample(leaf, self._rng, _BLOCK_SIZE) for leaf in tree.flatten(self._spec)]
            self._unused += self._unstack(leaves)
        return [self._make_legal(self._unused.pop(), observation) for observation in observations]

    def _unstack(self, leaves: Sequence[Any]) -> list[NestedArray]:
        """A list of actions, from a block of values for each leaf of the spec."""
        if len(leaves) == 1 and not tree.is_nested(self._spec):
            return list(leaves[0])
        return [tree.unflatten_as(self._spec, row) for row in zip(*leaves, strict=True)]

    def _make_legal(self, action: NestedArray, observation: NestedArray) -> NestedArray:
        """`action` if it is legal, and otherwise a uniform choice among those that are."""
        legal = None if type(observation) is np.ndarray else legal_field(observation)
        return action if legal is None else make_legal(action, self._spec, legal, self._rng)

    def save(self) -> dict[str, Any]:
        """The actions that are sampled but not yet taken, so that a resumed run is the same."""
        leaves = map(tree.flatten, self._unused)
        return {"drawn": [np.stack(column) for column in zip(*leaves, strict=True)]}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._unused = self._unstack(state["drawn"])

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> "RandomPolicy":
        return cls(spec_from_state(saved), rng)

    def export(self) -> dict[str, Any]:
        return spec_to_state(self._spec)


def _bounds(spec: Any) -> tuple[Any, Any]:
    if spec.dtype.kind == "f":
        return working_bounds(spec)
    return getattr(spec, "minimum", 0), getattr(spec, "maximum", 1)


def _sample(spec: Any, rng: np.random.Generator, count: int) -> Any:
    """`count` values for one array spec."""
    shape, dtype = (count, *spec.shape), spec.dtype
    low, high = _bounds(spec)
    if dtype.kind != "f":
        return rng.integers(low, high, shape, dtype, endpoint=True)
    bounded = np.isfinite(low) & np.isfinite(high)
    fraction = rng.random(shape)
    # Interpolating cannot overflow, as `high - low` would for bounds near the largest float.
    inside = np.where(bounded, low, 0) * (1 - fraction) + np.where(bounded, high, 0) * fraction
    values = np.where(bounded, inside, rng.standard_normal(shape))
    return np.clip(values.astype(dtype), low, high)
