"""A team as the subject of a training run."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from berus.agents.runtime.checkpoint import Checkpoint, write_checkpoint
from berus.agents.runtime.registry import BUILT_IN
from berus.agents.runtime.teams import check_can_join, group_agents
from berus.core import Actor
from berus.environments.bsuite import stream_seed
from berus.errors import UsageError, unknown
from berus.experiments.agents import AgentLike, AgentSource
from berus.experiments.run_folder import TEAM
from berus.experiments.trainee import Trainee, closed_after, make_trainee
from berus.loops import Team
from berus.multi_agent import AgentID
from berus.specs import EnvironmentSpec, MultiAgentSpec, has_several_agents


class Lineup(NamedTuple):
    """Who plays the agents of an environment, apart from the run's own agent."""

    players: Mapping[AgentID, AgentSource]
    shared_weights: bool
    options: Mapping[str, Mapping[str, Any]] = {}
    """Those that players were stored with, by their agent's id as text."""


def players_named(stored: Mapping[str, str]) -> Mapping[str, str]:
    """The players of a stored run, after checking that their names lead to them."""
    for agent, name in stored.items():
        if ":" not in name and name not in BUILT_IN:
            raise UsageError(f"{agent} was played by the callable {name}. Pass it again")
    return stored


def make_lineup(
    spec: EnvironmentSpec, players: Mapping[Any, AgentLike] | None, shared_weights: bool = False
) -> Lineup | None:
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
    return Lineup(sources, shared_weights)


class _Member(NamedTuple):
    agents: list[AgentID]
    source: AgentSource
    trainee: Trainee


class TeamTrainee(Trainee):
    actor: Team
    scored: list[AgentID]

    def __init__(
        self,
        source: AgentSource,
        lineup: Lineup,
        spec: MultiAgentSpec,
        options: Mapping[str, Any],
        seed: int,
        count: int,
        checkpoint: Checkpoint | None,
    ) -> None:
        groups = group_agents(spec, lineup.players, lineup.shared_weights)
        if not groups:
            raise UsageError(f"Every agent has another player, so {source.name} would have none.")
        self.scored = [agent for group in groups for agent in group]
        self._spec, self._members = spec, list[_Member]()
        seats = [(group, source, options) for group in groups]
        for agent, player in sorted(lineup.players.items()):
            seats.append(([agent], player, lineup.options.get(str(agent), {})))
        with contextlib.ExitStack() as self._closing:
            for agents, player, config in seats:
                if (kind := player.definition()) is not None:
                    check_can_join(kind)
                own_seed = stream_seed(seed, str(agents[0]), "agent")
                saved = _of_member(checkpoint, agents[0])
                made = make_trainee(
                    player, spec.agents[agents[0]], config, own_seed, count * len(agents), saved
                )
                self._closing.callback(made.close)
                self._members.append(_Member(agents, player, made))
            self.saveable = self._members[0].trainee.saveable
            actors = {agent: m.trainee.actor for m in self._members for agent in m.agents}
            self.actor = Team(spec, actors, count)
            self._closing = self._closing.pop_all()

    def metrics(self) -> Mapping[str, Any]:
        return {
            f"{member.agents[0]}/{name}": value
            for member in self._members
            for name, value in member.trainee.metrics().items()
        }

    def write_checkpoint(self, folder: Path, others: Mapping[str, Any]) -> None:
        """Each member gets a folder, within one that only the new state file names."""
        name, places = f"team-{uuid.uuid4().hex[:8]}", dict[AgentID, int]()
        for number, member in enumerate(self._members):
            if member.trainee.saveable:
                member.trainee.write_checkpoint(folder / name / str(number), {})
                places |= dict.fromkeys(member.agents, number)
        write_checkpoint(folder, {**others, "team": {"folder": name, "members": places}}, None)
        for path in folder.glob(TEAM):
            if path.name != name:
                shutil.rmtree(path)

    def take_weights(self, checkpoint: Checkpoint) -> None:
        """From a run with one agent, each of the run's own agents takes that one's weights."""
        for member in self._members:
            if member.agents[0] in self.scored:
                member.trainee.take_weights(_of_member(checkpoint, member.agents[0]) or checkpoint)

    def export_policy(self) -> dict[str, Any]:
        members = [
            {
                "agents": member.agents,
                "source": member.source.name,
                "policy": member.trainee.export_policy() if member.trainee.saveable else None,
            }
            for member in self._members
        ]
        return {"kind": "team", "members": members, "scored": self.scored}

    @contextlib.contextmanager
    def evaluation_actor(self, seed: int) -> Iterator[Actor]:
        with contextlib.ExitStack() as stack:
            actors = {}
            for member in self._members:
                for agent in member.agents:
                    own_seed = stream_seed(seed, str(agent), "agent")
                    if member.trainee.saveable:
                        actor = member.trainee.evaluation_actor(own_seed)
                    else:
                        actor = closed_after(
                            member.source.build(self._spec.agents[agent], {}, own_seed)
                        )
                    actors[agent] = stack.enter_context(actor)
            yield Team(self._spec, actors)

    def close(self) -> None:
        self._closing.close()


def _of_member(checkpoint: Checkpoint | None, agent: AgentID) -> Checkpoint | None:
    team = None if checkpoint is None else checkpoint.state.get("team")
    if checkpoint is None or team is None or agent not in team["members"]:
        return None
    return Checkpoint.read(
        checkpoint.folder / Path(team["folder"]).name / str(team["members"][agent])
    )
