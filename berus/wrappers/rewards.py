"""Wrappers that change each reward on its own, for rewards of any structure."""

import abc
import math
from typing import Any

import dm_env
import numpy as np
import tree
from dm_env import specs

from berus.config import NonNegative, checked
from berus.errors import UsageError
from berus.types import NestedArray, NestedSpec
from berus.wrappers.base import EnvironmentWrapper
from berus.wrappers.leaves import float_dtype, map_leaves
from berus.wrappers.state import RandomStream


class _RewardWrapper(EnvironmentWrapper):
    """Changes each leaf of the reward. Integer rewards become float64."""

    def __init__(self, env: dm_env.Environment) -> None:
        super().__init__(env)
        self._reward_spec = tree.map_structure(self._change_spec, env.reward_spec())

    @abc.abstractmethod
    def _change(self, spec: specs.Array, reward: Any) -> Any:
        """The new value of a leaf whose new spec is `spec`."""

    def _change_spec(self, spec: specs.Array) -> specs.Array:
        return specs.Array(spec.shape, float_dtype(spec), spec.name)

    def _bounded(self, spec: specs.Array, low: Any, high: Any) -> specs.BoundedArray:
        return specs.BoundedArray(spec.shape, float_dtype(spec), low, high, spec.name)

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        timestep = self._environment.step(action)
        if timestep.first():
            return timestep
        reward = map_leaves(self._change, self._reward_spec, timestep.reward)
        return dm_env.TimeStep(timestep.step_type, reward, timestep.discount, timestep.observation)

    def reward_spec(self) -> NestedSpec:
        return self._reward_spec


class _RandomRewardWrapper(_RewardWrapper, RandomStream):
    def __init__(self, env: dm_env.Environment, seed: int | None) -> None:
        super().__init__(env)
        # The generator that bsuite uses, so that one seed gives the same noise in both.
        self._rng = np.random.RandomState(seed)


class RewardNoise(_RandomRewardWrapper):
    """Adds independent Gaussian noise, of standard deviation `noise_scale`, to every reward."""

    def __init__(
        self, env: dm_env.Environment, noise_scale: float, seed: int | None = None
    ) -> None:
        self._noise_scale: float = checked("noise_scale", noise_scale, NonNegative)
        super().__init__(env, seed)

    def _change(self, spec: specs.Array, reward: Any) -> Any:
        noise = self._noise_scale * self._rng.standard_normal(spec.shape or None)
        return spec.dtype.type(reward + noise)


class RewardScale(_RewardWrapper):
    """Multiplies every reward, and the bounds in its spec, by `reward_scale`."""

    def __init__(self, env: dm_env.Environment, reward_scale: float) -> None:
        self._reward_scale: float = checked("reward_scale", reward_scale, float)
        super().__init__(env)

    def _change(self, spec: specs.Array, reward: Any) -> Any:
        # Always multiplied in 64 bits, so that rewards and their bounds round alike.
        cast = spec.dtype.type
        return cast(np.float64(cast(reward)) * self._reward_scale)

    def _change_spec(self, spec: specs.Array) -> specs.Array:
        scaled = super()._change_spec(spec)
        if not isinstance(spec, specs.BoundedArray) or self._reward_scale == 0:
            return scaled
        with np.errstate(over="ignore"):
            ends = self._change(scaled, spec.minimum), self._change(scaled, spec.maximum)
        low, high = ends if self._reward_scale > 0 else ends[::-1]
        return self._bounded(spec, low, high)


class BernoulliRewardWrapper(_RandomRewardWrapper):
    """Takes each reward for a probability, and pays 1 with that probability and otherwise 0."""

    def __init__(self, environment: dm_env.Environment, seed: int | None = None) -> None:
        super().__init__(environment, seed)

    def _change(self, spec: specs.Array, reward: Any) -> Any:
        chance = np.asarray(reward)
        outside = ~((chance >= 0) & (chance <= 1))
        if outside.any():
            raise UsageError(
                f"BernoulliRewardWrapper got the reward {chance[outside][0]}, which is not a "
                "probability. Bring rewards into [0, 1] first, with RewardScale or "
                "ClipRewardWrapper."
            )
        return spec.dtype.type(self._rng.random_sample(spec.shape) < chance)

    def _change_spec(self, spec: specs.Array) -> specs.Array:
        return self._bounded(spec, 0, 1)


class ClipRewardWrapper(_RewardWrapper):
    """Keeps each reward within [low, high]. None leaves that side open."""

    def __init__(
        self, environment: dm_env.Environment, low: float | None = -1.0, high: float | None = 1.0
    ) -> None:
        self._low: float = -math.inf if low in (None, -math.inf) else checked("low", low, float)
        self._high: float = math.inf if high in (None, math.inf) else checked("high", high, float)
        if self._low > self._high:
            raise UsageError(f"low is {low} and high is {high}, but low must not be above high.")
        super().__init__(environment)

    def _change(self, spec: specs.Array, reward: Any) -> Any:
        clipped = np.minimum(np.maximum(np.float64(reward), self._low), self._high)
        return spec.dtype.type(clipped)

    def _change_spec(self, spec: specs.Array) -> specs.Array:
        return self._bounded(spec, self._low, self._high)


class SignRewardWrapper(_RewardWrapper):
    """Replaces each reward with its sign: -1, 0 or 1."""

    def __init__(self, environment: dm_env.Environment) -> None:
        super().__init__(environment)

    def _change(self, spec: specs.Array, reward: Any) -> Any:
        return spec.dtype.type(np.sign(np.float64(reward)))

    def _change_spec(self, spec: specs.Array) -> specs.Array:
        return self._bounded(spec, -1, 1)
