"""Agents from a user's factory: how it is called, and how its actor takes part in training."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import dm_env

from berus.agents.runtime.making import made_for_evaluation
from berus.agents.runtime.own_state import OwnState
from berus.core import Actor, Saveable
from berus.errors import UsageError, unknown
from berus.finite import check_timestep, first_fault, is_finite
from berus.loops import VectorActor
from berus.loops.environment_loop import attach
from berus.loops.vector_actor import SingleEnvironmentAdapter
from berus.replay.checkpointing import OwnTables
from berus.specs import EnvironmentSpec
from berus.types import NestedArray


class Factory:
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
        """None if the function takes any keyword."""
        return None if self._takes_any_keyword else [n for n in self._keywords if n != "seed"]

    def check(self, options: Mapping[str, Any]) -> None:
        """Raises UsageError unless the function can be called with `options`."""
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
        """Calls the function. An agent with bsuite's interface is adapted to that of an actor."""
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
        self.agent = agent

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        self._timestep = timestep

    def select_action(self, observation: NestedArray) -> NestedArray:
        return self.agent.select_action(self._timestep)

    def observe(self, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        self.agent.update(self._timestep, action, next_timestep)
        self._timestep = next_timestep

    def update(self, wait: bool = False) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name not in ("close", "metrics", "restore", "save"):
            raise AttributeError(name)
        return getattr(self.agent, name)


class FactoryAgent(VectorActor, Saveable[Any]):
    """Gives a factory's actor the interface that training needs.

    It also keeps NaN from going into the actor or coming out of it. Infinity passes, since it may
    mean something to a user's actor.

    Attributes:
        is_saveable: Whether the actor has `save` and `restore`. If not, its state is None.
    """

    def __init__(
        self,
        name: str,
        actor: Any,
        tables: OwnTables,
        make_actor: Callable[[int], Any],
        steps: int,
    ) -> None:
        """`make_actor` makes a further actor from a seed. `steps` were taken before this start.

        `tables` has noted the replays that the factory made, and notes those that the actor makes.
        """
        self._name, self._actor, self._make_actor, self._steps = name, actor, make_actor, steps
        # A bsuite-style agent's own attributes may hold its replay.
        owner = actor.agent if isinstance(actor, _BsuiteActor) else actor
        self._tables, self._own_state = tables, OwnState(owner, tables)
        self._vector_actor = (
            actor if isinstance(actor, VectorActor) else SingleEnvironmentAdapter(actor)
        )
        self.is_saveable = hasattr(actor, "save") and hasattr(actor, "restore")

    @property
    def metrics(self) -> Mapping[str, Any]:
        metrics = getattr(self._actor, "metrics", None)
        return metrics if isinstance(metrics, Mapping) else {}

    def attach_environments(self, environments: Sequence[dm_env.Environment]) -> None:
        attach(self._actor, environments)

    def select_actions(self, observations: Sequence[NestedArray]) -> Sequence[NestedArray]:
        with self._tables:
            actions = self._vector_actor.select_actions(observations)
        for observation, action in zip(observations, actions, strict=False):
            if is_finite(action) or observation is None:
                continue
            if fault := first_fault("action", action, infinity=False):
                raise FloatingPointError(f"The actor's {fault} at step {self._steps + 1:,}.")
        return actions

    def observe_first_in(self, index: int, timestep: dm_env.TimeStep) -> None:
        check_timestep(timestep, self._steps + 1, infinity=False)
        with self._tables:
            self._vector_actor.observe_first_in(index, timestep)

    def observe_in(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        self._steps += 1
        check_timestep(next_timestep, self._steps, infinity=False)
        with self._tables:
            self._vector_actor.observe_in(index, action, next_timestep)

    def update(self, wait: bool = False) -> None:
        with self._tables:
            self._vector_actor.update()

    def save(self) -> dict[str, Any] | None:
        return self._state(copy=True)

    def checkpoint_state(self) -> dict[str, Any] | None:
        return self._state(copy=False)

    def restore(self, state: Mapping[str, Any]) -> None:
        if "actor" not in state or not self.is_saveable:
            raise no_saved_state(self._name)
        self._own_state.restore(state["actor"], state.get("tables", ()))

    def restore_weights(self, state: Mapping[str, Any]) -> None:
        """Restores all but the tables, since only the actor knows which part is weights."""
        self.restore({**state, "tables": ()})

    def export_policy(self) -> dict[str, Any] | None:
        return {"kind": "actor", "state": self._own_state.encoded()} if self.is_saveable else None

    def evaluation_actor(self, seed: int) -> Actor:
        """A second actor from the factory, in the state of the first if that can be saved."""
        state = self._own_state.encoded() if self.is_saveable else None
        return actor_to_evaluate(functools.partial(self._make_actor, seed), state)

    def close(self) -> None:
        close(self._actor)

    def _state(self, *, copy: bool) -> dict[str, Any] | None:
        """The key tells this state from that of another kind of agent, whatever the actor saves."""
        if not self.is_saveable:
            return None
        return {"actor": self._own_state.encoded(), "tables": self._own_state.tables(copy=copy)}


def actor_to_evaluate(make_actor: Callable[[], Any], state: Any = None) -> Actor:
    """A new actor that will get no `update`, restored to the encoded `state` if there is one."""
    with made_for_evaluation():
        actor = make_actor()
        try:
            if state is not None:
                OwnState(actor, OwnTables()).restore(state)
        except BaseException:
            close(actor)
            raise
    return cast(Actor, actor)


def close(actor: object) -> None:
    """Closes an actor that can be closed."""
    if callable(method := getattr(actor, "close", None)):
        method()


def no_saved_state(name: str) -> UsageError:
    """The error for resuming a run whose actor could not be saved."""
    return UsageError(
        f"{name} cannot take up that run, which holds no state from an actor's save(). "
        "Give the actor save() and restore(state)."
    )
