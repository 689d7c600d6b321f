"""Wrappers that bring observations and rewards to unit scale, by the moments seen so far."""

from collections.abc import Mapping
from typing import Any

import dm_env
import numpy as np
import tree
from dm_env import specs

from berus.config import Fraction, Positive, checked
from berus.core import Saveable
from berus.errors import UsageError
from berus.layout import named_leaves
from berus.types import NestedArray, NestedSpec
from berus.wrappers.adaptive import LATEST_NORMALIZED, Adaptive, ObservationNormalizer
from berus.wrappers.base import EnvironmentWrapper
from berus.wrappers.leaves import as_spec, float_dtype, leaves_for
from berus.wrappers.moments import Moments
from berus.wrappers.observations import ObservationWrapper
from berus.wrappers.state import saveable_wrappers


class _Normalizer(EnvironmentWrapper, Saveable[Mapping[str, Any]], Adaptive):
    """Keeps moments for the leaves of a nest, by their paths."""

    def _track(
        self, leaves: Mapping[str, specs.Array], decay: float, clip: float | None, epsilon: float
    ) -> None:
        self._moments = {path: Moments(leaf.shape, decay, path) for path, leaf in leaves.items()}
        self.clip: float = checked("clip", clip, Positive | None) or np.inf
        self.epsilon: float = checked("epsilon", epsilon, Positive)
        self._frozen = False

    def freeze(self, frozen: bool = True) -> None:
        """Stops the moments from changing, here and in the normalisers inside; False undoes it."""
        for wrapper in saveable_wrappers(self):
            if isinstance(wrapper, _Normalizer):
                wrapper._frozen = frozen
                wrapper.has_users_moments = frozen and any(
                    m.weight for m in wrapper._moments.values()
                )

    def begin_evaluation(self) -> None:
        self._frozen, self.has_users_moments = True, False

    def save(self) -> dict[str, Any]:
        return {path: moments.save() for path, moments in self._moments.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        if state.keys() != self._moments.keys():
            raise UsageError(
                f"The saved moments are those of {', '.join(state)}; expected "
                f"{', '.join(self._moments)}. Use an environment with the same specs."
            )
        for path, moments in self._moments.items():
            moments.restore(state[path])
        self.has_users_moments = True

    def _scale(self, value: Any, moments: Moments) -> Any:
        scaled = value / moments.deviation(self.epsilon)
        return np.minimum(np.maximum(scaled, -self.clip), self.clip)


class NormalizeObservationWrapper(ObservationWrapper, _Normalizer, ObservationNormalizer):
    """Subtracts its mean from each element of the observation, and divides by its deviation.

    Booleans and `DiscreteArray` fields are left as they are. Other integers become float32.

    Args:
        environment: what to wrap.
        decay: 1 weighs all observations alike; 0.999 gives exponential moments of about the last
            thousand.
        clip: keeps the result within ±clip, unless it is None.
        epsilon: added to the variance.
    """

    def __init__(
        self,
        environment: dm_env.Environment,
        *,
        decay: float = 1.0,
        clip: float | None = 10.0,
        epsilon: float = 1e-8,
    ) -> None:
        inner = environment.observation_spec()
        leaves = dict(named_leaves(inner, "observation"))
        self._paths = list(leaves)
        self._track({at: s for at, s in leaves.items() if _is_quantity(s)}, decay, clip, epsilon)
        super().__init__(environment, tree.map_structure(self._normal_spec, inner))
        self._dtypes = [leaf.dtype for leaf in tree.flatten(self._observation_spec)]

    def _normal_spec(self, spec: specs.Array) -> specs.Array:
        if not _is_quantity(spec):
            return spec
        dtype = spec.dtype if spec.dtype.kind == "f" else np.float32
        if self.clip == np.inf:
            return specs.Array(spec.shape, dtype, spec.name)
        return specs.BoundedArray(spec.shape, dtype, -self.clip, self.clip, spec.name)

    def _observe(self, timestep: dm_env.TimeStep) -> NestedArray:
        leaves = leaves_for(self._inner_spec, timestep.observation)
        for at, path in enumerate(self._paths):
            if (moments := self._moments.get(path)) is not None:
                value = np.asarray(leaves[at], np.float64)
                if not self._frozen:
                    moments.add(value)
                leaves[at] = self._scale(value - moments.mean, moments).astype(self._dtypes[at])
        LATEST_NORMALIZED[self] = leaves
        return tree.unflatten_as(self._observation_spec, leaves)


def _is_quantity(spec: specs.Array) -> bool:
    return spec.dtype.kind in "iuf" and not isinstance(spec, specs.DiscreteArray)


class NormalizeRewardWrapper(_Normalizer):
    """Divides each reward by the deviation of the episode's running sum G = discount·G + reward.

    No mean is subtracted, since that would change whether it pays to end an episode. The other
    arguments are those of `NormalizeObservationWrapper`.
    """

    def __init__(
        self,
        environment: dm_env.Environment,
        *,
        discount: float = 0.99,
        decay: float = 1.0,
        clip: float | None = 10.0,
        epsilon: float = 1e-8,
    ) -> None:
        super().__init__(environment)
        self._discount: float = checked("discount", discount, Fraction)
        self._reward_spec = tree.map_structure(
            lambda spec: specs.Array(spec.shape, float_dtype(spec), spec.name),
            environment.reward_spec(),
        )
        self._track(dict(named_leaves(self._reward_spec, "reward")), decay, clip, epsilon)
        self._is_bypassed = False
        self._start_sums()

    def reset(self) -> dm_env.TimeStep:
        self._start_sums()
        return self._environment.reset()

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        timestep = self._environment.step(action)
        if timestep.first():
            self._start_sums()
            return timestep
        rewards = leaves_for(self._reward_spec, timestep.reward)
        if not self._is_bypassed:
            rewards = list(map(self._normalize, self._moments, rewards))
        return timestep._replace(reward=as_spec(self._reward_spec, rewards))

    def reward_spec(self) -> NestedSpec:
        return self._reward_spec

    def begin_evaluation(self) -> None:
        self._is_bypassed = True

    def save(self) -> dict[str, Any]:
        saved = super().save()
        return {path: {**saved[path], "sum": np.array(self._sums[path])} for path in saved}

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self._sums = {path: np.array(part["sum"]) for path, part in state.items()}

    def _start_sums(self) -> None:
        self._sums = {path: np.zeros(np.shape(m.mean)) for path, m in self._moments.items()}

    def _normalize(self, path: str, reward: Any) -> Any:
        reward = np.asarray(reward, np.float64)
        total = self._discount * self._sums[path] + reward
        if not self._frozen:
            self._moments[path].add(total)
        self._sums[path] = total
        return self._scale(reward, self._moments[path])
