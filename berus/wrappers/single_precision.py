"""Narrows 64-bit numbers to the 32 bits that networks work in."""

from typing import Any

import dm_env
import numpy as np
import tree
from dm_env import specs

from berus.specs import make_environment_spec
from berus.types import NestedArray, NestedSpec
from berus.wrappers.base import EnvironmentWrapper
from berus.wrappers.leaves import map_leaves

_INT32 = np.iinfo(np.int32)


class SinglePrecisionWrapper(EnvironmentWrapper):
    """Turns float64 into float32 and int64 into int32, in specs and in timesteps.

    Actions are widened again on their way in. An integer that does not fit raises OverflowError.
    """

    def __init__(self, environment: dm_env.Environment) -> None:
        super().__init__(environment)
        self._wide = make_environment_spec(environment)
        self._narrow = tree.map_structure(_narrow_spec, self._wide)

    def reset(self) -> dm_env.TimeStep:
        return self._convert(self._environment.reset())

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        return self._convert(self._environment.step(map_leaves(_widen, self._wide.actions, action)))

    def observation_spec(self) -> NestedSpec:
        return self._narrow.observations

    def action_spec(self) -> NestedSpec:
        return self._narrow.actions

    def reward_spec(self) -> NestedSpec:
        return self._narrow.rewards

    def discount_spec(self) -> NestedSpec:
        return self._narrow.discounts

    def _convert(self, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        return dm_env.TimeStep(
            timestep.step_type,
            map_leaves(_narrow, self._narrow.rewards, timestep.reward),
            map_leaves(_narrow, self._narrow.discounts, timestep.discount),
            map_leaves(_narrow, self._narrow.observations, timestep.observation),
        )


def _narrow_spec(spec: specs.Array) -> specs.Array:
    if spec.dtype not in (np.float64, np.int64):
        return spec
    dtype = np.float32 if spec.dtype == np.float64 else np.int32
    if isinstance(spec, specs.DiscreteArray) or not isinstance(spec, specs.BoundedArray):
        return spec.replace(dtype=dtype)
    low, high = spec.minimum, spec.maximum
    if dtype is np.int32:
        low, high = (np.clip(end, _INT32.min, _INT32.max) for end in (low, high))
    with np.errstate(over="ignore"):
        return spec.replace(dtype=dtype, minimum=dtype(low), maximum=dtype(high))


def _narrow(spec: specs.Array, value: Any) -> Any:
    if spec.dtype == np.float32:
        return np.asarray(value, np.float32)
    if spec.dtype != np.int32:
        return value
    wide = np.asarray(value)
    outside = (wide < _INT32.min) | (wide > _INT32.max)
    if outside.any():
        raise OverflowError(
            f"{spec.name or 'A timestep'} holds {wide[outside][0]}, which does not fit in int32. "
            "Rescale it, or do without SinglePrecisionWrapper."
        )
    return wide.astype(np.int32, copy=False)


def _widen(spec: specs.Array, action: Any) -> Any:
    if spec.dtype not in (np.float64, np.int64):
        return action
    wide = np.asarray(action).astype(spec.dtype, casting="same_kind")
    if spec.dtype == np.float64 and isinstance(spec, specs.BoundedArray):
        # A bound such as 0.1 rounds outwards in float32; an action on it must stay legal.
        with np.errstate(over="ignore"):
            for end in (spec.minimum, spec.maximum):
                wide = np.where(wide == end.astype(np.float32), end, wide)
    return wide[()]
