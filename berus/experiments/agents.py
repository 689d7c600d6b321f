"""One interface over all that a user may call an agent: a definition, a factory or a team."""

import contextlib
import dataclasses
import functools
import gc
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING
from typing import Any, NamedTuple, Protocol

import numpy as np

from berus.agents import AgentDefinition, DefinedAgent, make_agent
from berus.agents.runtime.registry import BUILT_IN, load_definition
from berus.agents.runtime.teams import check_supports_teams, group_agents
from berus.config import make_config
from berus.core import Actor
from berus.environments.bsuite import stream_seed
from berus.errors import UsageError, unknown
from berus.experiments.factories import Factory, FactoryAgent, close, no_saved_state
from berus.fingerprint import fingerprint
from berus.loops import Team, VectorActor
from berus.multi_agent import AgentID
from berus.replay.checkpointing import OwnTables
from berus.seeding import FRAMEWORKS, seed_globals
from berus.specs import EnvironmentSpec, MultiAgentSpec, has_several_agents
from berus.user_code import FileCode, UserCode, locate

__all__ = [
    "AgentLike",
    "AgentSource",
    "PolicyMapping",
    "TeamAgent",
    "Trainable",
    "as_json",
    "close",
    "closing",
    "explores_in_evaluation",
    "is_plain",
    "is_saveable",
    "member_seed",
]

AgentLike = str | Callable[..., Any]


class Trainable(Protocol):
    """What a training run needs of an agent, whether that is in this process or another.

    `DefinedAgent`, `FactoryAgent` and `TeamAgent` have these methods. They are also vector actors,
    and have `evaluation_actor(seed)` and `close()`.
    """

    @property
    def metrics(self) -> Mapping[str, Any]:
        """The latest losses and the like."""

    def checkpoint_state(self) -> Any:
        """As in `Saveable`."""

    def restore_weights(self, state: Mapping[str, Any]) -> None:
        """Takes the weights from the state of another run's agent."""

    def export_policy(self) -> dict[str, Any] | None:
        """The content of a policy file. None if the agent cannot be saved."""


@dataclasses.dataclass(frozen=True)
class AgentSource:
    """Where an agent comes from. It is cheap to make and to send; only its methods load code."""

    name: str
    code: UserCode | None
    """None for a built-in agent."""
    replay: str

    @classmethod
    def of(cls, agent: AgentLike, replay: str = "embedded") -> "AgentSource":
        if callable(agent):
            return cls(_name_of(agent), locate(agent), replay)
        if not isinstance(agent, str):
            raise UsageError(
                f"The agent is a {type(agent).__name__}, but every id needs a fresh one. "
                "Pass a function that takes (spec, seed) and makes it."
            )
        if agent in BUILT_IN:
            return cls(agent, None, replay)
        if ":" in agent or agent.endswith(".py"):
            return cls(agent, locate(agent), replay)
        raise UsageError(
            f"{unknown('agent', agent, BUILT_IN)} Name your own as file.py:factory or "
            "package.module:factory."
        )

    @property
    def text(self) -> bytes | None:
        """The agent's file, if it has one."""
        return self.code.source if isinstance(self.code, FileCode) else None

    def definition(self) -> type[AgentDefinition] | None:
        """None for a factory."""
        target = self._load()
        return target if _is_definition(target) else None

    def option_names(self) -> list[str] | None:
        """None for a factory that takes any keyword."""
        if (definition := self.definition()) is not None:
            return [field.name for field in dataclasses.fields(definition.Config)]
        return Factory(self.name, self._load()).option_names

    def digest(self) -> str | None:
        """A hash of the user's code. None for a built-in agent."""
        return None if self.code is None else self.code.digest()

    def takes_seed(self) -> bool:
        return self.definition() is not None or Factory(self.name, self._load()).takes_seed

    def defaults(self) -> dict[str, Any]:
        """Those of a definition. A factory's are part of its code."""
        return {
            f.name: f.default if f.default_factory is MISSING else f.default_factory()
            for f in self._option_fields()
            if f.default is not MISSING or f.default_factory is not MISSING
        }

    def values_before(self) -> dict[str, Any]:
        """For options that a definition gained, the values that give its earlier behaviour."""
        fields = self._option_fields()
        return {f.name: f.metadata["before"] for f in fields if "before" in f.metadata}

    def config(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Checks that the agent takes `options`, and fills in a definition's defaults."""
        if (definition := self.definition()) is not None:
            return _fields(make_config(definition.Config, options))
        if self.replay != "embedded":
            raise UsageError(
                f"{self.name} is a factory, which makes its own replay. Leave out --replay, or "
                "write the agent as a berus.agents.AgentBuilder."
            )
        Factory(self.name, self._load()).check(options)
        return dict(options)

    def build(
        self,
        spec: EnvironmentSpec,
        options: Mapping[str, Any],
        seed: int,
        global_seed: int | None = None,
        num_environments: int = 1,
    ) -> Actor:
        """A fresh actor, made after seeding the process's global generators if asked to."""
        target = self._load()
        loaded = sys.modules.keys() & FRAMEWORKS
        if global_seed is not None:
            seed_globals(global_seed)
        if _is_definition(target):
            config = make_config(target.Config, options)
            return make_agent(
                target,
                spec,
                config,
                seed=seed,
                replay=self.replay,
                num_environments=num_environments,
            )
        factory = Factory(self.name, target)
        actor = factory.make(spec, options, seed)
        if global_seed is not None and sys.modules.keys() & FRAMEWORKS != loaded:
            # The factory imported its framework, so this first actor was made before the seeding.
            close(actor)
            del actor
            gc.collect()  # Its tables must not pass for those of the second.
            seed_globals(global_seed)
            actor = factory.make(spec, options, seed)
        return actor

    def build_for_training(
        self,
        spec: EnvironmentSpec,
        options: Mapping[str, Any],
        seed: int,
        num_environments: int,
        steps: int = 0,
    ) -> DefinedAgent | FactoryAgent:
        """A fresh agent for a vector loop, in a run that has already taken `steps` steps.

        A factory may return an agent from `make_agent`, which is then used as it is.
        """
        global_seed = seed if self.definition() is None else None
        with (tables := OwnTables()):
            actor = self.build(spec, options, seed, global_seed, num_environments)
        if isinstance(actor, DefinedAgent):
            if actor.num_environments == num_environments:
                return actor
            problem = (
                f"makes an agent with num_environments={actor.num_environments}, but this run "
                f"needs num_environments={num_environments}."
            )
        elif num_environments > 1 and not isinstance(actor, VectorActor):
            problem = (
                "makes an actor for one environment. Leave out --envs, or write the agent as a "
                "berus.agents.AgentBuilder."
            )
        else:
            make_actor = functools.partial(self.build, spec, options)
            return FactoryAgent(self.name, actor, tables, make_actor, steps)
        close(actor)
        raise UsageError(f"{self.name} {problem}")

    def _option_fields(self) -> "tuple[dataclasses.Field[Any], ...]":
        definition = self.definition()
        return () if definition is None else dataclasses.fields(definition.Config)

    def _load(self) -> Any:
        return load_definition(self.name) if self.code is None else self.code.load()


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


@contextlib.contextmanager
def closing(actor: Actor) -> Iterator[Actor]:
    """As `contextlib.closing`, for an actor that may have no `close`."""
    try:
        yield actor
    finally:
        close(actor)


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


def _is_definition(target: object) -> bool:
    return isinstance(target, type) and issubclass(target, AgentDefinition)


def _name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def as_json(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as a record stores them. An object becomes its name and a hash."""

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return _fields(value)
        return f"{_name_of(value)} {fingerprint(value)}"

    return dict(json.loads(json.dumps(dict(options), default=encode)))


def is_plain(value: Any) -> bool:
    """Whether JSON gives it back, apart from tuples as lists."""
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    if type(value) is dict:
        return all(type(key) is str and is_plain(part) for key, part in value.items())
    return type(value) in (type(None), bool, int, float, str) or isinstance(value, np.generic)
