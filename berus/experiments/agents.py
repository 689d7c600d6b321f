"""One interface over all that a user may call an agent: a definition or a factory."""

import contextlib
import dataclasses
import functools
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING
from typing import Any, Protocol

import numpy as np

from berus.agents import AgentDefinition, DefinedAgent, make_agent
from berus.agents.runtime.registry import BUILT_IN, load_definition
from berus.config import make_config
from berus.core import Actor
from berus.errors import UsageError, unknown
from berus.experiments.factories import Factory, FactoryAgent, close
from berus.fingerprint import fingerprint
from berus.loops import VectorActor
from berus.replay.checkpointing import OwnTables
from berus.seeding import FRAMEWORKS, seed_globals
from berus.specs import EnvironmentSpec
from berus.user_code import FileCode, UserCode, locate

__all__ = [
    "AgentLike",
    "AgentSource",
    "Trainable",
    "as_json",
    "close",
    "closing",
    "is_plain",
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

    def check_learns_online(self) -> None:
        if (definition := self.definition()) is not None and definition.needs_dataset:
            raise UsageError(
                f"{self.name} learns only from recorded episodes. Make some with `berus evaluate "
                "DIR --record FILE`, and use `berus train` with --dataset FILE."
            )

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
        **recordings: Any,
    ) -> Actor:
        """A fresh actor, made after seeding the process's global generators if asked to.

        `recordings` are keywords of `make_agent`.
        """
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
                **recordings,
            )
        factory = Factory(self.name, target)
        actor = factory.make(spec, options, seed)
        if global_seed is not None and sys.modules.keys() & FRAMEWORKS != loaded:
            # The factory imported its framework, so this first actor was made before the seeding.
            close(actor)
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
        **recordings: Any,
    ) -> DefinedAgent | FactoryAgent:
        """A fresh agent for a vector loop, in a run that has already taken `steps` steps.

        A factory may return an agent from `make_agent`, which is then used as it is.
        """
        global_seed = seed if self.definition() is None else None
        with (tables := OwnTables()):
            actor = self.build(spec, options, seed, global_seed, num_environments, **recordings)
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


@contextlib.contextmanager
def closing(actor: Actor) -> Iterator[Actor]:
    """As `contextlib.closing`, for an actor that may have no `close`."""
    try:
        yield actor
    finally:
        close(actor)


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
