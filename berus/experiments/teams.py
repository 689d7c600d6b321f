"""The agents of a run on a multi-agent environment, as one."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from berus.agents import DefinedAgent
from berus.agents.runtime.teams import check_supports_teams, group_agents
from berus.environments.bsuite import stream_seed
from berus.errors import UsageError, unknown
from berus.experiments.agents import AgentLike, AgentSource, Trainable
from berus.experiments.factories import FactoryAgent, close, no_saved_state
from berus.loops import Team
from berus.multi_agent import AgentID
from berus.specs import EnvironmentSpec, MultiAgentSpec, has_several_agents


class PolicyMapping(NamedTuple):
    """What plays each agent of a multi-agent environment. The run's own agent plays the rest."""

    players: Mapping[AgentID, AgentSource]
    shared_weights: bool
    options: Mapping[str, Mapping[str, Any]] = {}
    """The options that players were stored with, by their agent's id as text."""

    @classmethod
    def of(
        cls,
        spec: EnvironmentSpec,
        players: Mapping[Any, AgentLike] | None,
        shared_weights: bool = False,
    ) -> "PolicyMapping | None":
        """None for an environment with one agent. An agent may be named by its id as text."""
        if not has_several_agents(spec):
            if players or shared_weights:
                raise UsageError(
                    "--player and --shared-weights need an environment with several agents."
                )
            return None
        if not isinstance(players, Mapping | None):
            raise UsageError(f"players is {players!r}, but it must map agents to what plays them.")
        ids, sources = {str(agent): agent for agent in spec.observations}, {}
        for name, player in (players or {}).items():
            if str(name) not in ids:
                raise unknown("agent of the environment", str(name), ids)
            sources[ids[str(name)]] = AgentSource.of(player)
        return cls(sources, shared_weights)


class _Member(NamedTuple):
    """One actor of a team, and the agents of the environment that it plays."""

    ids: list[AgentID]
    name: str
    agent: DefinedAgent | FactoryAgent


class TeamAgent(Team):
    """The team of a training run: the run's own agent, one for each group, and any other players.

    Attributes:
        scored: The agents that the run's own agent plays, whose returns count.
        is_saveable: Whether the run's own agent can be saved. Other players need not be.
        explores: As `explores_in_evaluation` says of the run's own agent.
    """

    def __init__(
        self,
        source: AgentSource,
        mapping: PolicyMapping,
        spec: MultiAgentSpec,
        options: Mapping[str, Any],
        seed: int,
        num_environments: int,
    ) -> None:
        groups = group_agents(spec, mapping.players, mapping.shared_weights)
        if not groups:
            raise UsageError(f"Every agent has another player, so {source.name} would have none.")
        self.scored = [agent_id for group in groups for agent_id in group]
        self._spec, self._members = spec, list[_Member]()
        assignments = [(group, source, options) for group in groups]
        for agent_id, player in sorted(mapping.players.items()):
            assignments.append(([agent_id], player, mapping.options.get(str(agent_id), {})))
        with contextlib.ExitStack() as on_error:
            for ids, player, config in assignments:
                if (kind := player.definition()) is not None:
                    check_supports_teams(kind)
                own_seed, count = member_seed(seed, ids[0]), num_environments * len(ids)
                agent = player.build_for_training(spec.agents[ids[0]], config, own_seed, count)
                on_error.callback(agent.close)
                self._members.append(_Member(ids, player.name, agent))
            actors = {agent_id: m.agent for m in self._members for agent_id in m.ids}
            super().__init__(spec, actors, num_environments)
            on_error.pop_all()
        self._own_members = self._members[: len(groups)]
        self.is_saveable = is_saveable(self._members[0].agent)
        self.explores = explores_in_evaluation(self._members[0].agent)

    @property
    def metrics(self) -> Mapping[str, Any]:
        return {
            f"{member.ids[0]}/{name}": value
            for member in self._members
            for name, value in member.agent.metrics.items()
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Refuses a state without the run's own agent, which would otherwise start from nothing."""
        for member in self._own_members:
            if _state_of(member, state) is None:
                raise no_saved_state(member.name)
        super().restore(state)

    def restore_weights(self, state: Mapping[str, Any]) -> None:
        """From a run with one agent, each of the run's own agents takes that one's weights."""
        for member in self._own_members:
            member.agent.restore_weights(_state_of(member, state) or state)

    def export_policy(self) -> dict[str, Any]:
        members = [
            {"agents": member.ids, "source": member.name, "policy": member.agent.export_policy()}
            for member in self._members
        ]
        return {"kind": "team", "members": members, "scored": self.scored}

    def evaluation_actor(self, seed: int) -> Team:
        """A team of the members' evaluation actors. Close it afterwards."""
        with contextlib.ExitStack() as on_error:
            actors = {}
            for member in self._members:
                for agent_id in member.ids:
                    actors[agent_id] = member.agent.evaluation_actor(member_seed(seed, agent_id))
                    on_error.callback(close, actors[agent_id])
            team = Team(self._spec, actors)
            on_error.pop_all()
        return team


def member_seed(seed: int, agent_id: AgentID) -> int:
    """The seed of the actor that plays one agent, in a team that has `seed`."""
    return stream_seed(seed, str(agent_id), "agent")


def is_saveable(agent: Trainable) -> bool:
    """Whether it can be checkpointed and evaluated. Only an actor from a factory may not be."""
    return not isinstance(agent, FactoryAgent | TeamAgent) or agent.is_saveable


def explores_in_evaluation(agent: Trainable) -> bool:
    """Nothing tells a factory's actor that it is being evaluated."""
    return agent.explores if isinstance(agent, TeamAgent) else isinstance(agent, FactoryAgent)


def _state_of(member: _Member, state: Mapping[str, Any]) -> Any:
    """The member's part of a team's state, or None if `state` has none."""
    parts = (saved for saved in state.get("members", ()) if member.ids[0] in saved["agents"])
    return next((saved["state"] for saved in parts), None)
