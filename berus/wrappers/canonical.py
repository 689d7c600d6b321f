"""Continuous actions on the scale that policies give them."""

from typing import Any

import dm_env
import numpy as np
import tree
from dm_env import specs

from berus.types import NestedArray, NestedSpec
from berus.wrappers.base import EnvironmentWrapper
from berus.wrappers.leaves import map_leaves


class CanonicalSpecWrapper(EnvironmentWrapper):
    """Takes continuous actions in [-1, 1], and stretches them to the environment's bounds.

    Integer actions, and elements that lack a finite bound, are passed on as they are. With `clip`,
    an action outside the bounds is brought within them.
    """

    def __init__(self, environment: dm_env.Environment, clip: bool = False) -> None:
        super().__init__(environment)
        self._clip = clip
        self._inner_spec = environment.action_spec()
        self._action_spec = tree.map_structure(_canonical_spec, self._inner_spec)

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        return self._environment.step(map_leaves(self._stretch, self._inner_spec, action))

    def action_spec(self) -> NestedSpec:
        return self._action_spec

    def _stretch(self, spec: specs.Array, action: Any) -> Any:
        if not _is_continuous(spec):
            return action
        action = np.asarray(action, np.float64)
        low, high = spec.minimum.astype(np.float64), spec.maximum.astype(np.float64)
        share = (action + 1) / 2
        with np.errstate(invalid="ignore"):
            stretched = np.where(_is_finite(spec), (1 - share) * low + share * high, action)
        # Rounding must not carry a legal action past a bound.
        confined = self._clip | (np.abs(action) <= 1) & _is_finite(spec)
        return np.where(confined, np.clip(stretched, low, high), stretched).astype(spec.dtype)[()]


def _is_continuous(spec: specs.Array) -> bool:
    return isinstance(spec, specs.BoundedArray) and spec.dtype.kind == "f"


def _is_finite(spec: specs.BoundedArray) -> Any:
    return np.isfinite(spec.minimum) & np.isfinite(spec.maximum)


def _canonical_spec(spec: specs.Array) -> specs.Array:
    if not _is_continuous(spec):
        return spec
    finite = np.broadcast_to(_is_finite(spec), spec.shape)
    low, high = np.where(finite, -1, spec.minimum), np.where(finite, 1, spec.maximum)
    return spec.replace(minimum=low, maximum=high)
