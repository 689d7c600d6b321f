"""Wrappers that change when things happen: episodes end, actions are chosen, rewards arrive."""

import contextlib
from typing import Any

import dm_env
import numpy as np
import tree
from dm_env import specs

from berus.config import Count, checked
from berus.errors import UsageError
from berus.layout import named_leaves
from berus.types import NestedArray, NestedSpec
from berus.wrappers.base import EnvironmentWrapper
from berus.wrappers.leaves import as_spec, float_dtype, leaves_for, snapshot


class StepLimitWrapper(EnvironmentWrapper):
    """Ends an episode after `step_limit` steps. The last keeps its discount, so it bootstraps."""

    def __init__(self, environment: dm_env.Environment, step_limit: int | None = None) -> None:
        super().__init__(environment)
        self._step_limit: int | None = checked("step_limit", step_limit, Count | None)
        self._elapsed = 0

    def reset(self) -> dm_env.TimeStep:
        self._elapsed = 0
        return self._environment.reset()

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        if self._elapsed == self._step_limit:
            return self.reset()
        timestep = self._environment.step(action)
        self._elapsed = 0 if timestep.first() else self._elapsed + 1
        if self._elapsed == self._step_limit:
            return timestep._replace(step_type=dm_env.StepType.LAST)
        return timestep


class ActionRepeatWrapper(EnvironmentWrapper):
    """Takes each action `num_repeats` times, or until the episode ends.

    The reward is r₁ + d₁r₂ + d₁d₂r₃ + …, and the discount is the product d₁d₂d₃….
    """

    def __init__(self, environment: dm_env.Environment, num_repeats: int = 1) -> None:
        super().__init__(environment)
        self._num_repeats: int = checked("num_repeats", num_repeats, Count)
        self._reward_spec = environment.reward_spec()
        self._discount_spec = environment.discount_spec()
        if self._num_repeats > 1:
            self._reward_spec = _discounted_sum_spec(self._reward_spec, self._discount_spec)
            self._discount_spec = tree.map_structure(_product_spec, self._discount_spec)

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        if self._num_repeats == 1:
            return self._environment.step(action)
        totals: list[Any] = [np.zeros(leaf.shape) for leaf in tree.flatten(self._reward_spec)]
        products: list[Any] = [np.ones(leaf.shape) for leaf in tree.flatten(self._discount_spec)]
        for _ in range(self._num_repeats):
            timestep = self._environment.step(snapshot(action))
            if timestep.first():
                return timestep
            for leaf, reward in enumerate(leaves_for(self._reward_spec, timestep.reward)):
                totals[leaf] += products[leaf % len(products)] * reward
            for leaf, discount in enumerate(leaves_for(self._discount_spec, timestep.discount)):
                products[leaf] *= discount
            if timestep.last():
                break
        return timestep._replace(
            reward=as_spec(self._reward_spec, totals),
            discount=as_spec(self._discount_spec, products),
        )

    def reward_spec(self) -> NestedSpec:
        return self._reward_spec

    def discount_spec(self) -> NestedSpec:
        return self._discount_spec


class DelayedRewardWrapper(EnvironmentWrapper):
    """Holds rewards back, and pays their sum every `accumulation_period` steps.

    An episode's last step pays what is left. With a period of None, only that step pays.
    """

    def __init__(
        self, environment: dm_env.Environment, accumulation_period: int | None = 1
    ) -> None:
        super().__init__(environment)
        self._period: int | None = checked("accumulation_period", accumulation_period, Count | None)
        self._reward_spec = environment.reward_spec()
        if self._period != 1:
            self._reward_spec = tree.map_structure(_sum_spec, self._reward_spec)
        self._owed = self._zeros()
        self._waited = 0

    def reset(self) -> dm_env.TimeStep:
        self._clear_pending()
        return self._environment.reset()

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        timestep = self._environment.step(action)
        if timestep.first():
            self._clear_pending()
            return timestep
        rewards = leaves_for(self._reward_spec, timestep.reward)
        self._owed = [owed + reward for owed, reward in zip(self._owed, rewards, strict=True)]
        self._waited += 1
        if self._waited != self._period and not timestep.last():
            return timestep._replace(reward=as_spec(self._reward_spec, self._zeros()))
        paid = as_spec(self._reward_spec, self._owed)
        self._clear_pending()
        return timestep._replace(reward=paid)

    def reward_spec(self) -> NestedSpec:
        return self._reward_spec

    def _clear_pending(self) -> None:
        self._owed, self._waited = self._zeros(), 0

    def _zeros(self) -> list[Any]:
        leaves = tree.flatten(self._reward_spec)
        return [np.zeros(leaf.shape, np.promote_types(leaf.dtype, np.int64)) for leaf in leaves]


def _sum_spec(spec: specs.Array) -> specs.Array:
    dtype = spec.dtype if spec.dtype.kind == "f" else np.promote_types(spec.dtype, np.int32)
    return specs.Array(spec.shape, dtype, spec.name)


def _discounted_sum_spec(rewards: NestedSpec, discounts: NestedSpec) -> NestedSpec:
    def pair(reward: specs.Array, discount: specs.Array) -> specs.Array:
        shape = np.broadcast_shapes(reward.shape, discount.shape)
        return specs.Array(shape, float_dtype(reward), reward.name)

    with contextlib.suppress(ValueError):
        if not tree.is_nested(discounts):
            return tree.map_structure(lambda reward: pair(reward, discounts), rewards)
        if not tree.is_nested(rewards):
            return tree.map_structure(lambda discount: pair(rewards, discount), discounts)
        if dict(named_leaves(rewards)).keys() == dict(named_leaves(discounts)).keys():
            return tree.map_structure(pair, rewards, discounts, check_types=False)
    raise UsageError(
        "ActionRepeatWrapper cannot tell which discount belongs to which reward. Give the "
        "discount spec the structure and shapes of the reward spec, or make it one number."
    )


def _product_spec(spec: specs.Array) -> specs.Array:
    is_bounded = isinstance(spec, specs.BoundedArray)
    if is_bounded and np.all(spec.minimum >= 0) and np.all(spec.maximum <= 1):
        return specs.BoundedArray(spec.shape, spec.dtype, 0, spec.maximum, spec.name)
    return specs.Array(spec.shape, spec.dtype, spec.name)
