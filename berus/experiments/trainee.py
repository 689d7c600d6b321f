"""What training needs from an agent, be it a definition or an actor from a user's factory."""

import abc
import contextlib
import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import dm_env

from berus.agents.runtime.agent import DefinedAgent
from berus.agents.runtime.checkpoint import Checkpoint, write_checkpoint
from berus.core import Actor
from berus.errors import UsageError
from berus.experiments.agents import AgentSource, close
from berus.finite import check_timestep, first_fault, is_finite
from berus.loops import VectorActor
from berus.loops.environment_loop import attach
from berus.loops.vector_actor import SingleEnvironmentAdapter
from berus.specs import EnvironmentSpec
from berus.types import NestedArray


class Learning(abc.ABC):
    """What holds the weights, in this process or another."""

    saveable = True
    """Whether it can be checkpointed and evaluated."""
    scored: Sequence[Any] | None = None
    """For a team, the agents whose returns count."""

    @abc.abstractmethod
    def metrics(self) -> Mapping[str, Any]:
        """The latest losses and the like."""

    @abc.abstractmethod
    def write_checkpoint(self, folder: Path, others: Mapping[str, Any]) -> None: ...

    @abc.abstractmethod
    def take_weights(self, checkpoint: Checkpoint) -> None: ...

    @abc.abstractmethod
    def export_policy(self) -> dict[str, Any]: ...


class Trainee(Learning):
    """An agent in this process."""

    actor: VectorActor

    @abc.abstractmethod
    def evaluation_actor(self, seed: int) -> contextlib.AbstractContextManager[Actor]: ...

    @abc.abstractmethod
    def close(self) -> None: ...


def make_trainee(
    source: AgentSource,
    spec: EnvironmentSpec,
    options: Mapping[str, Any],
    seed: int,
    count: int,
    checkpoint: Checkpoint | None,
) -> Trainee:
    if (definition := source.definition()) is not None:
        return _Defined(
            DefinedAgent(definition, spec, options, seed, source.replay, count, checkpoint)
        )
    return _FromFactory(source, spec, options, seed, count, checkpoint)


@contextlib.contextmanager
def closed_after(actor: Any, state: Any = None) -> Iterator[Actor]:
    """A second actor from a factory, in the `state` of the first."""
    try:
        if state is not None:
            actor.restore(state)
        yield actor
    finally:
        close(actor)


class _Defined(Trainee):
    actor: DefinedAgent

    def __init__(self, agent: DefinedAgent) -> None:
        self.actor = agent

    def metrics(self) -> Mapping[str, Any]:
        return self.actor.metrics

    def write_checkpoint(self, folder: Path, others: Mapping[str, Any]) -> None:
        self.actor._write_checkpoint(folder, others)

    def take_weights(self, checkpoint: Checkpoint) -> None:
        self.actor._take_weights(checkpoint.state.get("agent", {}))

    def export_policy(self) -> dict[str, Any]:
        return self.actor._export_policy()

    def evaluation_actor(self, seed: int) -> contextlib.AbstractContextManager[Actor]:
        return contextlib.nullcontext(self.actor.evaluation_actor(seed))

    def close(self) -> None:
        self.actor.close()


class _WithoutNaN(VectorActor):
    """Keeps a NaN from going into a user's actor, or out of it. Infinity may mean something."""

    def __init__(self, actor: VectorActor, steps: int) -> None:
        self._actor, self._steps = actor, steps

    def attach_environments(self, environments: Sequence[dm_env.Environment]) -> None:
        attach(self._actor, environments)

    def select_actions(self, observations: Sequence[NestedArray]) -> Sequence[NestedArray]:
        actions = self._actor.select_actions(observations)
        for observation, action in zip(observations, actions, strict=False):
            if is_finite(action) or observation is None:
                continue
            if fault := first_fault("action", action, infinity=False):
                raise FloatingPointError(f"The actor's {fault} at step {self._steps + 1:,}.")
        return actions

    def observe_first_in(self, index: int, timestep: dm_env.TimeStep) -> None:
        check_timestep(timestep, self._steps + 1, infinity=False)
        self._actor.observe_first_in(index, timestep)

    def observe_in(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        self._steps += 1
        check_timestep(next_timestep, self._steps, infinity=False)
        self._actor.observe_in(index, action, next_timestep)

    def update(self, wait: bool = False) -> None:
        self._actor.update()


class _FromFactory(Trainee):
    """Its state is whatever its `save` gives. Without `save` and `restore`, it can only be run."""

    def __init__(
        self,
        source: AgentSource,
        spec: EnvironmentSpec,
        options: Mapping[str, Any],
        seed: int,
        count: int,
        checkpoint: Checkpoint | None,
    ) -> None:
        self._name = source.name
        self._make = functools.partial(source.build, spec, options)
        self._made: Any = self._make(seed, seed)
        self.saveable = hasattr(self._made, "save") and hasattr(self._made, "restore")
        actor = (
            self._made
            if isinstance(self._made, VectorActor)
            else SingleEnvironmentAdapter(self._made)
        )
        counts = checkpoint.state.get("training", {}).get("counts", {}) if checkpoint else {}
        self.actor = _WithoutNaN(actor, counts.get("steps", 0))
        if count > 1 and isinstance(actor, SingleEnvironmentAdapter):
            raise UsageError(
                f"{source.name} makes an actor for one environment. Leave out --envs, or have it "
                "make a berus.loops.VectorActor too."
            )
        if checkpoint is not None:
            self.take_weights(checkpoint)

    def metrics(self) -> Mapping[str, Any]:
        metrics = getattr(self._made, "metrics", None)
        return metrics if isinstance(metrics, Mapping) else {}

    def write_checkpoint(self, folder: Path, others: Mapping[str, Any]) -> None:
        state = {"actor": self._made.save()} if self.saveable else {}
        write_checkpoint(folder, {**others, **state}, None)

    def take_weights(self, checkpoint: Checkpoint) -> None:
        if "actor" not in checkpoint.state or not self.saveable:
            raise UsageError(
                f"{self._name} cannot take up that run, which holds no state from an actor's "
                "save(). Give the actor save() and restore(state)."
            )
        self._made.restore(checkpoint.state["actor"])

    def export_policy(self) -> dict[str, Any]:
        return {"kind": "actor", "state": self._made.save()}

    def evaluation_actor(self, seed: int) -> contextlib.AbstractContextManager[Actor]:
        return closed_after(self._make(seed, None), copy.deepcopy(self._made.save()))

    def close(self) -> None:
        close(self._made)
