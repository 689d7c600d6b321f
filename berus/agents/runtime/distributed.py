"""The two halves of an agent, for a run in which acting and learning are in different processes.

Each half builds the whole definition. Neither knows what carries the messages between them.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from berus.agents.definition import AgentDefinition, Update
from berus.agents.experience import Queued, Replayed, Rollouts
from berus.agents.runtime.agent import DefinedAgent
from berus.agents.runtime.buffers import Buffer, ReplayBuffer, fused_updates
from berus.agents.runtime.checkpoint import Checkpoint
from berus.agents.runtime.learner import CompiledLearner, Gradients, Progress
from berus.agents.runtime.weights import find_weights
from berus.errors import UsageError
from berus.replay import Replay, Table, connect
from berus.specs import EnvironmentSpec

_NO_TIMEOUT = 1e9
"""Either side may hold the other back for any time. A dead server is noticed all the same."""


class Weights(NamedTuple):
    version: int
    values: Sequence[Any]
    highest_priority: float


class Blueprint(NamedTuple):
    kind: type[AgentDefinition]
    spec: EnvironmentSpec
    config: Mapping[str, Any]
    environments: int
    """Of each actor."""


class _Half(DefinedAgent):
    def _published(self) -> Sequence[Any]:
        """An actor that computes priorities or gradients needs more than its policy's variables."""
        groups = find_weights(self.definition).values()
        variables = {id(variable): variable for group in groups for variable in group}
        if self.definition.sends_gradients or getattr(self._plan, "priorities", None):
            return list(variables.values())
        acting = set(map(id, self._policy.variables()))
        return [variable for key, variable in variables.items() if key in acting]


class LearningHalf(_Half):
    def __init__(
        self,
        blueprint: Blueprint,
        seed: int,
        checkpoint: Checkpoint | None,
        serve: Callable[[Table], str],
    ) -> None:
        """`serve` starts a Reverb server for a table, and gives its address."""
        self._serve = serve
        self.address: str | None = None
        self._draws = 0
        """The most items that one call of `learn` takes."""
        self._version = 0
        kind, spec, config, count = blueprint
        super().__init__(kind, spec, config, seed, "embedded", count, checkpoint)
        if self._replay is None and not self.definition.sends_gradients:
            raise _cannot_have_actors(self.definition)
        self._publish(())

    def learn(self) -> bool:
        """Makes one call's worth of updates if the table allows it. It never waits."""
        assert self._learner is not None
        assert self._buffer is not None
        if self._replay is None or not self._replay.can_sample(self._draws):
            return False
        self._note(self._learner.learn_from(self._buffer))
        return True

    def apply(self, gradients: Gradients) -> Weights:
        assert self._learner is not None
        self._note(self._learner.apply_gradients(gradients))
        return self.weights

    def take_weights(self, state: Mapping[str, Any]) -> None:
        self._take_weights(state)
        self._publish(())

    def adopt(self, steps: int, policy: Mapping[str, Any] | None) -> None:
        """Takes over what only the actors know, for a checkpoint or a policy file."""
        self.steps = steps
        if policy is not None:
            self._policy.restore(policy)

    def _open_replay(
        self, tables: Sequence[Table], backend: str, seed: int, checkpoint: Checkpoint | None
    ) -> Replay:
        plan = self._plan
        if not isinstance(plan, Replayed | Queued):
            raise _cannot_have_actors(self.definition)
        [table] = tables
        if isinstance(plan, Queued):
            self._draws = plan.batch_size
        else:
            table, self._draws = _paced(table, plan, self.definition.updates())
        self.address = self._serve(table)
        return connect(self.address, timeout=_NO_TIMEOUT)

    def _note(self, progress: Progress) -> None:
        assert self._learner is not None
        self.metrics = {**progress.metrics, "updates": self._learner.updates_done}
        self._publish(progress.published)

    def _publish(self, values: Sequence[Any]) -> None:
        self._version += 1
        values = values or [variable.numpy() for variable in self._published()]
        highest = self._buffer.highest_priority if isinstance(self._buffer, ReplayBuffer) else 1.0
        self.weights = Weights(self._version, values, highest)


class Link(NamedTuple):
    """How an actor reaches the learning half."""

    address: str | None
    ask: Callable[[int], "Future[Weights | None]"]
    """For weights newer than that version."""
    send: Callable[[Gradients], Weights]


class ActingHalf(_Half):
    def __init__(
        self, blueprint: Blueprint, seed: int, link: Link, period: int, rank: int, actors: int
    ) -> None:
        """Every `period` steps it asks for weights, and it goes on acting until they arrive."""
        self._link, self._period = link, period
        kind, spec, config, count = blueprint
        super().__init__(
            kind, spec, config, seed, "embedded", count, None, rank=rank, actors=actors
        )
        self._variables = self._published()
        self._asked: Future[Weights | None] | None = None
        self._version = self._unrefreshed = 0
        self._take(link.ask(0).result())

    def update(self, wait: bool = False) -> None:
        if self._learner is not None and self._buffer is not None:
            if self._buffer.should_update(self.steps):
                self._take(self._link.send(self._learner.compute_gradients(self._buffer)))
            return
        self._unrefreshed += self._count
        if self._asked is None and (wait or self._unrefreshed >= self._period):
            self._asked, self._unrefreshed = self._link.ask(self._version), 0
        if self._asked is not None and (wait or self._asked.done()):
            self._take(self._asked.result())
            self._asked = None

    def flush(self) -> None:
        assert self._buffer is not None
        self._buffer.flush()

    def _open_replay(self, tables: Sequence[Table], *_: Any) -> Replay:
        assert self._link.address is not None
        return connect(self._link.address, timeout=_NO_TIMEOUT)

    def _make_learner(self, buffer: Buffer, seed: int) -> CompiledLearner | None:
        return super()._make_learner(buffer, seed) if self.definition.sends_gradients else None

    def _take(self, weights: Weights | None) -> None:
        if weights is None:
            return
        self._version = weights.version
        for variable, value in zip(self._variables, weights.values, strict=True):
            variable.assign(np.array(value))  # The message's own arrays may be read-only.
        self._policy.refresh()
        if isinstance(self._buffer, ReplayBuffer):
            self._buffer.highest_priority = weights.highest_priority


def _paced(table: Table, plan: Replayed, updates: Sequence[Update]) -> tuple[Table, int]:
    """The table with the ratio that the config asks for, and the most that one call draws."""
    config, apart = plan.config, [(u.batch_size, u.period) for u in updates if u.batch_size]
    fused = fused_updates(plan)
    per_update = config.batch_size + sum(size / max(period, fused) for size, period in apart)
    ratio = per_update * config.updates_per_step * plan.steps_per_item
    draws = fused * config.batch_size + sum(size for size, _ in apart)
    # Room for a few calls and a few dozen items, so that both sides can work at once.
    slack = max(4 * draws, 64 * ratio)
    return dataclasses.replace(table, samples_per_insert=ratio, error_buffer=slack), draws


def _cannot_have_actors(definition: AgentDefinition) -> UsageError:
    waits = isinstance(definition.experience(), Rollouts)
    reason = (
        "learns only from its latest policy" if waits else "has no learner apart from its actor"
    )
    return UsageError(
        f"{type(definition).__name__} {reason}, so it cannot have --actors. Use --envs N with "
        "--subprocess, or an agent that replays, queues or sends gradients, such as dqn, impala "
        "or a3c."
    )
