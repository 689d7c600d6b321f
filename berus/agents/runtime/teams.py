"""Independent learners: a definition for each agent of an environment."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from berus.agents.definition import AgentDefinition
from berus.agents.runtime.making import definition_of, make_agent
from berus.config import Count, Natural, checked
from berus.errors import UsageError, unknown
from berus.loops import Team
from berus.multi_agent import AgentID
from berus.specs import MultiAgentSpec


def make_team(
    definition: str | type[AgentDefinition],
    spec: MultiAgentSpec,
    config: Any = None,
    *,
    shared_weights: bool = False,
    actors: Mapping[AgentID, Any] | None = None,
    seed: int = 0,
    replay: str = "embedded",
    num_environments: int = 1,
) -> Team:
    """A team whose agents each learn from their own turns. Close it, or use it in a `with`.

    Args:
        spec: What `make_multi_agent_spec` gives. See `make_agent` for the other arguments.
        shared_weights: Agents whose specs are alike get one learner between them.
        actors: Actors of your own, for some of the agents.
    """
    members, count = dict(actors or {}), checked("num_environments", num_environments, Count)
    check_supports_teams(definition_of(definition))
    groups = group_agents(spec, members, shared_weights)
    seeds = np.random.SeedSequence(checked("seed", seed, Natural)).generate_state(len(groups))
    with contextlib.ExitStack() as on_error:
        for agents, own_seed in zip(groups, seeds, strict=True):
            options = {"seed": own_seed, "replay": replay, "num_environments": count * len(agents)}
            agent = make_agent(definition, spec.agents[agents[0]], config, **options)
            members |= dict.fromkeys(agents, on_error.enter_context(agent))
        team = Team(spec, members, count)
        on_error.pop_all()
    return team


def group_agents(
    spec: MultiAgentSpec, taken: Collection[AgentID], shared_weights: bool
) -> list[list[AgentID]]:
    """The agents apart from `taken`, in groups that each get one learner."""
    for agent in taken:
        if agent not in spec.agents:
            raise unknown("agent of the environment", str(agent), map(str, spec.agents))
    groups: list[list[AgentID]] = []
    for agent in sorted(spec.agents.keys() - set(taken)):
        alike = (group for group in groups if spec.agents[group[0]] == spec.agents[agent])
        if shared_weights and (group := next(alike, None)):
            group.append(agent)
        else:
            groups.append([agent])
    return groups


def check_supports_teams(kind: type[AgentDefinition]) -> None:
    """Raises UsageError for a definition that cannot play one of several agents."""
    if not kind.supports_teams:
        raise UsageError(
            f"{kind.__name__} acts only in environments with one agent. Try dqn, ppo or random."
        )
