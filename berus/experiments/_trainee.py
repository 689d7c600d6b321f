"""What training needs from an agent, be it a definition or an actor from a user's factory."""

import abc
import contextlib
import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from berus._errors import UsageError
from berus.agents._agent import DefinedAgent
from berus.agents._checkpoint import Checkpoint, write_checkpoint
from berus.core import Actor
from berus.experiments._agents import AgentSource, close
from berus.loops import VectorActor
from berus.loops._vector_actor import Alone
from berus.specs import EnvironmentSpec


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
        self.actor = self._made if isinstance(self._made, VectorActor) else Alone(self._made)
        if count > 1 and isinstance(self.actor, Alone):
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
                "save(). Give the actor save() and restore(state), or start again with --force."
            )
        self._made.restore(checkpoint.state["actor"])

    def export_policy(self) -> dict[str, Any]:
        return {"kind": "actor", "state": self._made.save()}

    def evaluation_actor(self, seed: int) -> contextlib.AbstractContextManager[Actor]:
        return closed_after(self._make(seed, None), copy.deepcopy(self._made.save()))

    def close(self) -> None:
        close(self._made)
