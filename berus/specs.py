"""Descriptions of what an environment takes and gives."""

from typing import NamedTuple

import dm_env
from dm_env.specs import Array, BoundedArray, DiscreteArray

from berus.types import NestedSpec

__all__ = ["Array", "BoundedArray", "DiscreteArray", "EnvironmentSpec", "make_environment_spec"]


class EnvironmentSpec(NamedTuple):
    """The four specs of an environment."""

    observations: NestedSpec
    actions: NestedSpec
    rewards: NestedSpec
    discounts: NestedSpec


def make_environment_spec(environment: dm_env.Environment) -> EnvironmentSpec:
    """Collects the specs of `environment`."""
    return EnvironmentSpec(
        observations=environment.observation_spec(),
        actions=environment.action_spec(),
        rewards=environment.reward_spec(),
        discounts=environment.discount_spec(),
    )
