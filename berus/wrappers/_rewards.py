"""bsuite's two ways to disturb a reward, for rewards of any structure."""

import abc
from typing import Any

import dm_env
import numpy as np
import tree
from dm_env import specs

from berus._config import NonNegative, checked
from berus.types import NestedArray, NestedSpec
from berus.wrappers._base import EnvironmentWrapper
from berus.wrappers._leaves import map_leaves


class _RewardWrapper(EnvironmentWrapper):
    """Changes each leaf of the reward. Integer rewards become float64."""

    def __init__(self, env: dm_env.Environment) -> None:
        super().__init__(env)
        self._reward_spec = tree.map_structure(self._change_spec, env.reward_spec())

    @abc.abstractmethod
    def _change(self, spec: specs.Array, reward: Any) -> Any:
        """The new value of a leaf whose new spec is `spec`."""

    def _change_spec(self, spec: specs.Array) -> specs.Array:
        dtype = spec.dtype if spec.dtype.kind == "f" else np.float64
        return specs.Array(spec.shape, dtype, spec.name)

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        timestep = self._environment.step(action)
        if timestep.first():
            return timestep
        reward = map_leaves(self._change, self._reward_spec, timestep.reward)
        return dm_env.TimeStep(timestep.step_type, reward, timestep.discount, timestep.observation)

    def reward_spec(self) -> NestedSpec:
        return self._reward_spec


class RewardNoise(_RewardWrapper):
    """Adds independent Gaussian noise, of standard deviation `noise_scale`, to every reward."""

    def __init__(
        self, env: dm_env.Environment, noise_scale: float, seed: int | None = None
    ) -> None:
        self._noise_scale: float = checked("noise_scale", noise_scale, NonNegative)
        # The generator that bsuite uses, so that one seed gives the same noise in both.
        self._rng = np.random.RandomState(seed)
        super().__init__(env)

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
        return specs.BoundedArray(spec.shape, scaled.dtype, low, high, spec.name)
