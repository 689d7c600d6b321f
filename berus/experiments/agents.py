"""Makes an actor from whatever a user calls an agent: a name, a definition or a factory."""

import dataclasses
import functools
import inspect
import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import MISSING
from typing import Any, cast

import dm_env
import numpy as np

from berus import agents
from berus.agents.runtime.registry import BUILT_IN, load_definition
from berus.config import make_config
from berus.core import Actor
from berus.errors import UsageError, unknown
from berus.fingerprint import fingerprint
from berus.seeding import FRAMEWORKS, seed_globals
from berus.specs import EnvironmentSpec
from berus.types import NestedArray
from berus.user_code import FileCode, UserCode, locate

AgentLike = str | Callable[..., Any]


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

    def definition(self) -> type[agents.AgentDefinition] | None:
        """None for a factory."""
        target = self._load()
        return target if _is_definition(target) else None

    def option_names(self) -> list[str] | None:
        """None for a factory that takes any keyword."""
        if (definition := self.definition()) is not None:
            return [field.name for field in dataclasses.fields(definition.Config)]
        return _Factory(self.name, self._load()).option_names

    def digest(self) -> str | None:
        return None if self.code is None else self.code.digest()

    def takes_seed(self) -> bool:
        return self.definition() is not None or _Factory(self.name, self._load()).takes_seed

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
                f"{self.name} is a factory, which makes its own replay. Leave out --replay."
            )
        _Factory(self.name, self._load()).check(options)
        return dict(options)

    def build(
        self,
        spec: EnvironmentSpec,
        options: Mapping[str, Any],
        seed: int,
        global_seed: int | None = None,
    ) -> Actor:
        """A fresh actor, made after seeding the process's global generators if asked to."""
        target = self._load()
        loaded = sys.modules.keys() & FRAMEWORKS
        if global_seed is not None:
            seed_globals(global_seed)
        if _is_definition(target):
            config = make_config(target.Config, options)
            return agents.make_agent(target, spec, config, seed=seed, replay=self.replay)
        factory = _Factory(self.name, target)
        actor = factory.make(spec, options, seed)
        if global_seed is not None and sys.modules.keys() & FRAMEWORKS != loaded:
            # The factory imported its framework, so this first actor was made before the seeding.
            close(actor)
            seed_globals(global_seed)
            actor = factory.make(spec, options, seed)
        return actor

    def _option_fields(self) -> "tuple[dataclasses.Field[Any], ...]":
        definition = self.definition()
        return () if definition is None else dataclasses.fields(definition.Config)

    def _load(self) -> Any:
        return load_definition(self.name) if self.code is None else self.code.load()


def close(actor: object) -> None:
    """Closes an actor that can be closed."""
    if callable(method := getattr(actor, "close", None)):
        method()


class _Factory:
    """A user's function that makes agents, called as its signature asks."""

    def __init__(self, name: str, function: Any) -> None:
        if not callable(function):
            raise UsageError(
                f"{name} is a {type(function).__name__}. Name a function that takes (spec, seed) "
                "and makes an agent."
            )
        self._name, self._function = name, function
        self._signature = inspect.signature(function)
        parameters = list(self._signature.parameters.values())
        self._takes_two_specs = len(parameters) > 1 and parameters[1].name == "action_spec"
        rest = parameters[1 + self._takes_two_specs :]
        self._keywords = [
            p.name for p in rest if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        ]
        self._takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters)
        # The second argument of `lambda spec, s: ...` is the seed, whatever it is called.
        self._seed_is_second = bool(
            rest
            and not self._takes_two_specs
            and "seed" not in self._keywords
            and rest[0].kind <= inspect.Parameter.VAR_POSITIONAL
            and rest[0].default is inspect.Parameter.empty
        )

    @property
    def takes_seed(self) -> bool:
        return self._seed_is_second or "seed" in self._keywords or self._takes_any_keyword

    @property
    def option_names(self) -> list[str] | None:
        return None if self._takes_any_keyword else [n for n in self._keywords if n != "seed"]

    def check(self, options: Mapping[str, Any]) -> None:
        for name in options:
            if self.option_names is not None and name not in self.option_names:
                raise unknown("option", name, self.option_names)
        try:
            self._bind(EnvironmentSpec(None, None, None, None), options, 0)
        except TypeError as error:
            raise UsageError(
                f"Cannot call {self._name}: {error}. A factory takes (spec, seed) or (obs_spec, "
                "action_spec); give its other arguments with --set KEY=VALUE."
            ) from None

    def make(self, spec: EnvironmentSpec, options: Mapping[str, Any], seed: int) -> Actor:
        call = self._bind(spec, options, seed)
        agent = self._function(*call.args, **call.kwargs)
        if not (hasattr(agent, "select_action") and hasattr(agent, "update")):
            raise UsageError(
                f"{self._name} returned a {type(agent).__name__}. It must return an actor "
                "(select_action, observe_first, observe, update) or a bsuite agent "
                "(select_action, update)."
            )
        return cast(Actor, agent) if hasattr(agent, "observe_first") else _BsuiteActor(agent)

    def _bind(
        self, spec: EnvironmentSpec, options: Mapping[str, Any], seed: int
    ) -> inspect.BoundArguments:
        specs = (spec.observations, spec.actions) if self._takes_two_specs else (spec,)
        if self._seed_is_second:
            return self._signature.bind(*specs, seed, **options)
        return self._signature.bind(*specs, **options, **{"seed": seed} if self.takes_seed else {})


class _BsuiteActor(Actor):
    """Drives an agent that has bsuite's interface."""

    def __init__(self, agent: Any) -> None:
        self._agent = agent

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        self._timestep = timestep

    def select_action(self, observation: NestedArray) -> NestedArray:
        return self._agent.select_action(self._timestep)

    def observe(self, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        self._agent.update(self._timestep, action, next_timestep)
        self._timestep = next_timestep

    def update(self, wait: bool = False) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name not in ("close", "metrics", "restore", "save"):
            raise AttributeError(name)
        return getattr(self._agent, name)


def _is_definition(target: object) -> bool:
    return isinstance(target, type) and issubclass(target, agents.AgentDefinition)


def _name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def as_json(options: Mapping[str, Any]) -> dict[str, Any]:
    def stand_in(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return _fields(value)
        return f"{_name_of(value)} {fingerprint(value)}"

    return dict(json.loads(json.dumps(dict(options), default=stand_in)))


def is_plain(value: Any) -> bool:
    """Whether JSON gives it back, apart from tuples as lists."""
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    if type(value) is dict:
        return all(type(key) is str and is_plain(part) for key, part in value.items())
    return type(value) in (type(None), bool, int, float, str) or isinstance(value, np.generic)
