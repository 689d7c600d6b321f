"""The rules of a timestep that holds several agents."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

import dm_env
import numpy as np

from berus.layout import sketch
from berus.types import OLT

AgentID: TypeAlias = Any
"""Whatever can be a key of a dict and be sorted, such as a name or a number."""

_FIRST, _MID, _LAST = dm_env.StepType


def acts(observation: OLT) -> bool:
    """Whether an agent is to act on its observation: it has not left, and has a legal action."""
    return not np.count_nonzero(observation[2]) and bool(np.count_nonzero(observation[1]))


def acting(observations: Mapping[AgentID, OLT]) -> list[AgentID]:
    return [agent for agent, observation in observations.items() if acts(observation)]


def check_agents(
    what: str, given: Any, needed: Iterable[AgentID], known: Collection[AgentID]
) -> None:
    """Raises ValueError unless `given` has an entry for each of `needed`, and only `known` ones."""
    if not isinstance(given, Mapping):
        raise ValueError(f"The {what} must be a dict by agent, but it is {sketch(given)}.")
    for agent in given:
        if agent not in known:
            raise ValueError(
                f"The {what} has an entry for {agent!r}, but the agents are "
                f"{', '.join(map(repr, known))}."
            )
    for agent in needed:
        if agent not in given:
            raise ValueError(f"The {what} has no entry for {agent!r}.")


class Turns:
    """Follows one episode, and gives each agent the timesteps of its own turns.

    Such a timestep has all the reward since the agent's last action, and the product of the
    discounts. An agent that leaves and comes back begins another episode of its own.
    """

    def __init__(self) -> None:
        self._waiting: dict[AgentID, tuple[Any, Any]] = {}
        """The reward and the discount so far, for each agent that has yet to see its outcome."""

    def split(self, timestep: dm_env.TimeStep) -> dict[AgentID, dm_env.TimeStep]:
        """A timestep for each agent that is to act now, or whose episode has just ended."""
        step_type, rewards, discounts, observations = timestep
        own = {}
        for agent, observation in observations.items():
            if agent not in self._waiting:
                if step_type != _LAST and acts(observation):
                    own[agent] = dm_env.restart(observation)
                    self._waiting[agent] = 0.0, 1.0
                continue
            total, weight = self._waiting.pop(agent)
            outcome = total + weight * _part(rewards, agent), weight * _part(discounts, agent)
            if step_type == _LAST or observation[2]:
                own[agent] = dm_env.TimeStep(_LAST, *outcome, observation)
            elif acts(observation):
                own[agent] = dm_env.TimeStep(_MID, *outcome, observation)
                self._waiting[agent] = 0.0, 1.0
            else:
                self._waiting[agent] = outcome
        return own


def _part(values: Any, agent: AgentID) -> Any:
    """One number, as dm_env's helpers give for a discount, stands for every agent."""
    return values[agent] if isinstance(values, Mapping) else values
