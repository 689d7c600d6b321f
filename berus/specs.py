"""Descriptions of what an environment takes and gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import dm_env
from dm_env.specs import Array, BoundedArray, DiscreteArray

from berus.errors import UsageError
from berus.types import OLT, NestedSpec

__all__ = [
    "Array",
    "BoundedArray",
    "DiscreteArray",
    "EnvironmentSpec",
    "MultiAgentSpec",
    "make_environment_spec",
    "make_multi_agent_spec",
]


class EnvironmentSpec(NamedTuple):
    """The four specs of an environment."""

    observations: NestedSpec
    actions: NestedSpec
    rewards: NestedSpec
    discounts: NestedSpec


class MultiAgentSpec(NamedTuple):
    """The spec of each agent that an environment may have. Each one's observation is an `OLT`."""

    agents: Mapping[Any, EnvironmentSpec]
    extras: NestedSpec = ()
    """Of what the environment's `extras()` gives, such as a global state."""

    @property
    def joint(self) -> EnvironmentSpec:
        """The environment's own spec: four dicts by agent."""
        columns = zip(*self.agents.values(), strict=True)
        return EnvironmentSpec(*(dict(zip(self.agents, part, strict=True)) for part in columns))


def make_environment_spec(environment: dm_env.Environment) -> EnvironmentSpec:
    """Collects the specs of `environment`."""
    return EnvironmentSpec(
        observations=environment.observation_spec(),
        actions=environment.action_spec(),
        rewards=environment.reward_spec(),
        discounts=environment.discount_spec(),
    )


def make_multi_agent_spec(environment: dm_env.Environment) -> MultiAgentSpec:
    """Collects the specs of an environment that has several agents."""
    extras: NestedSpec = getattr(environment, "extras_spec", tuple)()
    return by_agent(make_environment_spec(environment), extras)


def has_several_agents(spec: EnvironmentSpec) -> bool:
    observations = spec.observations
    if not isinstance(observations, Mapping) or not observations:
        return False
    return all(isinstance(observation, OLT) for observation in observations.values())


def by_agent(spec: EnvironmentSpec, extras: NestedSpec = ()) -> MultiAgentSpec:
    if not has_several_agents(spec):
        raise UsageError(
            "This environment has one agent. With several, its observation spec is a dict that "
            "has a berus.types.OLT for each."
        )
    for name, part in spec._asdict().items():
        if not isinstance(part, Mapping) or part.keys() != spec.observations.keys():
            raise UsageError(
                f"The spec of the {name} must be a dict with the agents {sorted(spec.observations)}"
                f", but it is {part!r}."
            )
    agents = sorted(spec.observations)
    return MultiAgentSpec({a: EnvironmentSpec(*(part[a] for part in spec)) for a in agents}, extras)
