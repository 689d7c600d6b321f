"""Wrappers that rearrange observations, or add the recent past to them."""

import abc
import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dm_env
import numpy as np
import tree
from dm_env import specs

from berus.config import Count, checked
from berus.errors import UsageError, unknown
from berus.masks import LEGAL_ACTIONS, field_of, mask_name
from berus.readings import as_choices, reading_of
from berus.types import NestedArray, NestedSpec
from berus.wrappers.base import EnvironmentWrapper
from berus.wrappers.leaves import as_spec, leaves_for, map_leaves, placeholder, snapshot


class ObservationWrapper(EnvironmentWrapper):
    """Replaces each observation with one that fits `spec`."""

    def __init__(self, environment: dm_env.Environment, spec: NestedSpec) -> None:
        super().__init__(environment)
        self._inner_spec = environment.observation_spec()
        self._observation_spec = spec
        self.inner_mask_name = mask_name(self._inner_spec, environment.action_spec())
        """The field of the inner observation that holds an action mask, if there is one."""
        self._inner_observation: NestedArray = None

    def inner_mask(self) -> Any:
        """That field of the latest observation, as it was before this wrapper."""
        return field_of(self._inner_observation, self.inner_mask_name or "")

    @abc.abstractmethod
    def _observe(self, timestep: dm_env.TimeStep) -> NestedArray:
        """The new observation. A FIRST timestep may come from `step` as well as from `reset`."""

    def reset(self) -> dm_env.TimeStep:
        timestep = self._environment.reset()
        self._inner_observation = timestep.observation
        return dm_env.TimeStep(*timestep[:3], self._observe(timestep))

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        timestep = self._environment.step(action)
        self._inner_observation = timestep.observation
        return dm_env.TimeStep(*timestep[:3], self._observe(timestep))

    def observation_spec(self) -> NestedSpec:
        return self._observation_spec


class FrameStackingWrapper(ObservationWrapper):
    """Stacks the last `num_frames` observations along a new last axis, the newest last.

    Zeros stand for the frames before an episode's start. With `flatten`, the new axis is merged
    with the one before it. A field `legal_actions` is not stacked.
    """

    def __init__(
        self, environment: dm_env.Environment, num_frames: int = 4, flatten: bool = False
    ) -> None:
        self._num_frames: int = checked("num_frames", num_frames, Count)

        def stacked(path: Sequence[Any], spec: specs.Array) -> specs.Array:
            if tuple(path) == (LEGAL_ACTIONS,):
                return spec
            shape = (*spec.shape, self._num_frames)
            if flatten and spec.shape:
                shape = (*shape[:-2], shape[-2] * shape[-1])
            if not reading_of(spec).one_hot or spec.dtype.kind == "b":
                return specs.Array(shape, spec.dtype, spec.name)
            low, high = (
                np.stack([np.broadcast_to(bound, spec.shape)] * self._num_frames, -1).reshape(shape)
                for bound in (np.minimum(spec.minimum, 0), np.maximum(spec.maximum, 0))
            )
            return as_choices(specs.BoundedArray(shape, spec.dtype, low, high, spec.name))

        inner = environment.observation_spec()
        super().__init__(environment, tree.map_structure_with_path(stacked, inner))
        self._leaves = tree.flatten(self._observation_spec)
        self._is_mask = [path == (LEGAL_ACTIONS,) for path, _ in tree.flatten_with_path(inner)]
        self._blank = [np.zeros(leaf.shape, leaf.dtype) for leaf in tree.flatten(inner)]
        self._frames = collections.deque([self._blank] * self._num_frames, self._num_frames)

    def _observe(self, timestep: dm_env.TimeStep) -> NestedArray:
        if timestep.first():
            self._frames.extend([self._blank] * self._num_frames)
        parts = zip(leaves_for(self._inner_spec, timestep.observation), self._leaves, strict=True)
        self._frames.append([np.array(part, leaf.dtype) for part, leaf in parts])
        stacks = [
            history[-1].copy() if is_mask else np.stack(history, axis=-1).reshape(leaf.shape)
            for is_mask, leaf, *history in zip(
                self._is_mask, self._leaves, *self._frames, strict=True
            )
        ]
        return tree.unflatten_as(self._observation_spec, stacks)


class OAR(NamedTuple):
    """An observation, with the action and the reward that came just before it."""

    observation: NestedArray
    action: NestedArray
    reward: NestedArray


class ObservationActionRewardWrapper(ObservationWrapper):
    """Makes each observation an `OAR`.

    At an episode's start, the action and the reward are their specs' lower bounds, or else zero.
    """

    def __init__(self, environment: dm_env.Environment) -> None:
        observations = environment.observation_spec()
        spec = OAR(observations, environment.action_spec(), environment.reward_spec())
        super().__init__(environment, spec)
        self._action: NestedArray = None

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        self._action = snapshot(action)
        return super().step(action)

    def _observe(self, timestep: dm_env.TimeStep) -> OAR:
        _, actions, rewards = self._observation_spec
        if timestep.first():
            return OAR(timestep.observation, *tree.map_structure(placeholder, (actions, rewards)))
        return OAR(
            timestep.observation,
            as_spec(actions, leaves_for(actions, self._action)),
            as_spec(rewards, leaves_for(rewards, timestep.reward)),
        )


class ExpandScalarObservationShapesWrapper(ObservationWrapper):
    """Gives each scalar in the observation the shape (1,). Bounds and readings are kept."""

    def __init__(self, environment: dm_env.Environment) -> None:
        spec = tree.map_structure(_expanded_spec, environment.observation_spec())
        super().__init__(environment, spec)

    def _observe(self, timestep: dm_env.TimeStep) -> NestedArray:
        return map_leaves(_expanded, self._inner_spec, timestep.observation)


def _expanded_spec(spec: specs.Array) -> specs.Array:
    if isinstance(spec, specs.DiscreteArray):
        return as_choices(specs.BoundedArray((1,), spec.dtype, 0, spec.maximum, spec.name))
    return spec if spec.shape else spec.replace(shape=(1,))


def _expanded(spec: specs.Array, value: Any) -> Any:
    return value if spec.shape else np.full(1, value, spec.dtype)


class ConcatObservationWrapper(ObservationWrapper):
    """Joins the fields of an observation into one array, a dict's in the order of its sorted keys.

    Fields that differ only in their first axis are joined along it; otherwise all are flattened.
    With `name_filter`, only the top-level fields of those names are kept.
    """

    def __init__(
        self, environment: dm_env.Environment, name_filter: Sequence[str] | None = None
    ) -> None:
        spec = environment.observation_spec()
        names = None if name_filter is None else _present(name_filter, spec)
        paths, leaves = zip(*tree.flatten_with_path(spec), strict=True)
        self._kept = [at for at, path in enumerate(paths) if names is None or path[0] in names]
        kept = [leaves[at] for at in self._kept]
        tails = {leaf.shape[1:] for leaf in kept}
        self._part_shape = (-1, *(tails.pop() if len(tails) == 1 else ()))
        blank = np.concatenate([np.zeros(s.shape, s.dtype).reshape(self._part_shape) for s in kept])
        joined = specs.Array(blank.shape, blank.dtype, "state")
        if blank.dtype.kind == "f":
            joined = specs.BoundedArray(blank.shape, blank.dtype, -np.inf, np.inf, "state")
        super().__init__(environment, joined)

    def _observe(self, timestep: dm_env.TimeStep) -> NestedArray:
        leaves = leaves_for(self._inner_spec, timestep.observation)
        parts = [np.reshape(leaves[at], self._part_shape) for at in self._kept]
        return np.concatenate(parts, dtype=self._observation_spec.dtype, casting="unsafe")


def _present(name_filter: Sequence[str], spec: NestedSpec) -> set[str]:
    wanted = [name_filter] if isinstance(name_filter, str) else list(name_filter)
    fields = list(spec) if isinstance(spec, Mapping) else getattr(spec, "_fields", [])
    if not wanted:
        raise UsageError("name_filter is empty. Name the fields to keep, or pass None for all.")
    if not set(wanted) & set(fields):
        raise unknown("observation field", str(wanted[0]), map(str, fields))
    return set(wanted)
