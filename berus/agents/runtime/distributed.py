"""An agent split into a learner worker and actor workers, which run in different processes.

Each worker builds the whole definition. None of them knows what carries the messages between them.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from berus.agents.definition import AgentDefinition, Update
from berus.agents.experience import Experience, Queued, Replayed, Rollouts
from berus.agents.runtime.agent import DefinedAgent
from berus.agents.runtime.buffers import (
    Buffer,
    ReplayBuffer,
    ReplayFactory,
    fused_updates,
    sets_the_pace,
)
from berus.agents.runtime.built_learner import BuiltLearner
from berus.agents.runtime.messages import Gradients, Progress, Weights
from berus.agents.runtime.model import BufferLearner, DefinitionModel
from berus.agents.runtime.remote_rollouts import for_an_actor, observe_rollout
from berus.errors import UsageError
from berus.replay import Replay, Table
from berus.specs import EnvironmentSpec

if TYPE_CHECKING:
    from berus.agents.runtime.learner import CompiledLearner


class AgentSpec(NamedTuple):
    """What every worker of a run builds its agent from."""

    kind: type[AgentDefinition]
    environment_spec: EnvironmentSpec
    config: Mapping[str, Any]
    num_environments: int
    """Of each actor."""
    num_actors: int = 1
    backend: str = "embedded"
    """For the side tables of `Rollouts`, which the learner holds."""


class LearnerClient(NamedTuple):
    """How an actor worker reaches the learner worker and its replay table."""

    connect: ReplayFactory | None
    """None for an agent with `Rollouts`, whose actors write to no table."""
    request_weights: Callable[[int], "Future[Weights | None]"]
    """Asks for weights that are newer than a version. The answer is None if there are none."""
    send_gradients: Callable[[Gradients], Weights]


class _Worker(DefinedAgent):
    def __init__(self, spec: AgentSpec, seed: int, rank: int = 0, num_actors: int = 1) -> None:
        kind, environment_spec, config, count, self._num_actors, backend = spec
        super().__init__(
            kind, environment_spec, config, seed, backend, count, rank=rank, num_actors=num_actors
        )

    @property
    def sends_rollouts(self) -> bool:
        """Whether the actors take turns with the learner, which learns from all their rollouts."""
        return isinstance(self._experience, Rollouts) and not self.definition.sends_gradients

    def _make_learner(self, buffer: Buffer, seed: int) -> BufferLearner | None:
        # An actor that computes priorities or gradients needs more than its policy's variables.
        needs_all = self.definition.sends_gradients or getattr(self._experience, "priorities", None)
        self._model.share_with_workers(bool(needs_all))
        return super()._make_learner(buffer, seed) if self._learns else None

    @property
    def _learns(self) -> bool:
        return True

    @property
    def _compiled(self) -> "CompiledLearner":
        """The learner of an agent that sends gradients."""
        return cast("CompiledLearner", self._learner)

    @property
    def _scales(self) -> list[Any]:
        return cast(DefinitionModel, self._model).scales


class LearnerWorker(_Worker):
    """Learns from a table on a server, or from the rollouts or the gradients that actors send.

    The table belongs to the server, so it is no part of this worker's state.
    """

    def __init__(
        self, spec: AgentSpec, seed: int, start_server: Callable[[Sequence[Table]], ReplayFactory]
    ) -> None:
        """`start_server` starts a server for some tables, and returns the way to connect to it."""
        self._start_server = start_server
        self._connect: ReplayFactory | None = None
        self._samples_per_call = 0
        """The most items that one call of `learn` samples."""
        self._version = 0
        self._actors_in_batch = 1
        super().__init__(spec, seed)
        if self.sends_rollouts and spec.num_actors > 1:  # Only a finished definition tells.
            self.close()
            self._actors_in_batch = spec.num_actors
            super().__init__(spec, seed)
        if self._buffer is None:
            raise UsageError(
                f"{type(self.definition).__name__} has no learner apart from its actor, so it "
                "cannot have --actors. Use --envs N with --subprocess."
            )
        if isinstance(self._learner, BuiltLearner):
            self._learner.prefetch_if(self._has_batches)
        self._publish()

    def try_to_learn(self) -> bool:
        """Makes one compiled call's updates if the table allows it, and returns whether it did."""
        assert self._learner is not None
        assert self._buffer is not None
        has_prefetched = isinstance(self._learner, BuiltLearner) and self._learner.has_prefetched()
        if not has_prefetched and not self._has_batches():
            return False
        self._after_update(self._learner.learn_from(self._buffer))
        return True

    def learn_from_rollouts(self, rollouts: Mapping[int, Sequence[Any]]) -> Weights:
        """Learns from what `take_rollout` gave, by rank. A missing actor's steps are padding."""
        assert self._learner is not None
        assert self._buffer is not None
        for rank, leaves in sorted(rollouts.items()):
            observe_rollout(self._buffer, rank * self.num_environments, leaves)
        self._after_update(self._learner.learn_from(self._buffer))
        return self.weights

    def apply_gradients(self, gradients: Gradients) -> Weights:
        """Makes one update with an actor's gradients, and returns the new weights."""
        for variable, seen in zip(self._scales, gradients.scales, strict=True):
            variable.assign(np.maximum(variable.numpy(), seen))
        self._after_update(self._compiled.apply_gradients(gradients))
        return self.weights

    def set_actor_state(self, steps: int, policy_state: Mapping[str, Any] | None) -> None:
        """Takes over what only the actors know, for a checkpoint or a policy file."""
        self.steps = steps
        if policy_state is not None:
            self._policy.restore(policy_state)

    def save(self) -> dict[str, Any]:
        if self._connect is None:
            return super().save()
        return {key: part for key, part in self.checkpoint_state().items() if key != "replay"}

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self._publish()

    def restore_weights(self, state: Mapping[str, Any]) -> None:
        super().restore_weights(state)
        self._publish()

    def _has_batches(self) -> bool:
        replay = None if self._connect is None else self._replay
        return replay is not None and replay.can_sample(self._samples_per_call, self._table)

    def _environments_learned_from(self, own: int) -> int:
        return own * self._actors_in_batch

    def _open_replay(self, tables: Sequence[Table], saved: Any) -> Replay:
        experience = self._experience
        if self.sends_rollouts:
            return super()._open_replay(tables, saved)
        if not isinstance(experience, Replayed | Queued):
            raise UsageError(
                f"{type(self.definition).__name__} has side tables, so its actors cannot send "
                "gradients. Set sends_gradients = False, and they send their rollouts."
            )
        if self._connect is None:
            table, *others = tables
            self._table = table.name
            if isinstance(experience, Queued):
                self._samples_per_call = experience.batch_size
            else:
                updates = self.definition.updates()
                table, self._samples_per_call = _with_rate_limit(table, experience, updates)
            self._connect = self._start_server([table, *others])
        return self._connect(tables)

    def _after_update(self, progress: Progress) -> None:
        assert self._learner is not None
        self.metrics = {**progress.metrics, "updates": self._learner.updates_done}
        self._publish(progress.published)

    def _publish(self, values: Sequence[Any] = ()) -> None:
        self._version += 1
        values = values or self._model.publish()
        highest = self._buffer.highest_priority if isinstance(self._buffer, ReplayBuffer) else 1.0
        self.weights = Weights(self._version, values, highest)


class ActorWorker(_Worker):
    """Acts, and writes to the learner's table, or sends it gradients, or collects a rollout.

    With a table, it requests weights every `refresh_steps` steps, and goes on until they arrive.
    """

    def __init__(
        self, spec: AgentSpec, seed: int, client: LearnerClient, *, refresh_steps: int, rank: int
    ) -> None:
        self._client, self._refresh_steps = client, refresh_steps
        super().__init__(spec, seed, rank, spec.num_actors)
        self._request: Future[Weights | None] | None = None
        self._version = self._steps_since_request = 0
        self.take_weights(client.request_weights(0).result())

    def update(self, wait: bool = False) -> None:
        if self.sends_rollouts:
            return
        if self._learner is not None and self._buffer is not None:
            if self._buffer.should_update(self.steps):
                gradients = self._compiled.compute_gradients(self._buffer)
                scales = [variable.numpy() for variable in self._scales]
                self.take_weights(self._client.send_gradients(gradients._replace(scales=scales)))
            return
        self._steps_since_request += self.num_environments
        if self._request is None and (wait or self._steps_since_request >= self._refresh_steps):
            self._request = self._client.request_weights(self._version)
            self._steps_since_request = 0
        if self._request is not None and (wait or self._request.done()):
            self.take_weights(self._request.result())
            self._request = None

    def take_weights(self, weights: Weights | None) -> None:
        """Acts with these from now on. None changes nothing."""
        if weights is None:
            return
        self._version = weights.version
        self._model.take(weights.values)
        self._policy.refresh()
        if isinstance(self._buffer, ReplayBuffer):
            self._buffer.highest_priority = weights.highest_priority

    def has_rollout(self) -> bool:
        """Whether it must take no further step before `take_rollout`."""
        assert self._buffer is not None
        return self.sends_rollouts and self._buffer.should_update(self.steps)

    def take_rollout(self) -> list[Any]:
        """The leaves of its `Rollout`."""
        assert self._buffer is not None
        return [leaf[0] for leaf in self._buffer.sample().data]

    def flush(self) -> None:
        """Delivers the items that the adders have made but not yet sent."""
        assert self._buffer is not None
        self._buffer.flush()

    def save_policy_state(self) -> dict[str, Any]:
        """What the policy keeps from one episode to the next, such as visit counts."""
        return self._policy.save()

    def restore_policy_state(self, state: Mapping[str, Any]) -> None:
        """Takes back what `save_policy_state` gave, in this worker or another."""
        self._policy.take_over(state)

    def _buffer_plan(self, experience: Experience) -> tuple[Experience, int]:
        if isinstance(experience, Rollouts) and self.sends_rollouts:
            experience = for_an_actor(experience, self._num_actors)
        return experience, self.num_environments

    def _open_replay(self, tables: Sequence[Table], saved: Any) -> Replay:
        assert self._client.connect is not None
        return self._client.connect(tables)

    @property
    def _learns(self) -> bool:
        return self.definition.sends_gradients


def _with_rate_limit(
    table: Table, experience: Replayed, updates: Sequence[Update]
) -> tuple[Table, int]:
    """The table with the config's samples per insert, and the most that one call samples."""
    config, fused = experience.config, fused_updates(experience)
    own_batches = [(update.batch_size, update.period) for update in updates if update.batch_size]
    per_update = config.batch_size + sum(size / max(period, fused) for size, period in own_batches)
    ratio = per_update * config.updates_per_step * experience.steps_per_item
    per_call = fused * config.batch_size + sum(size for size, _ in own_batches)
    if sets_the_pace(table):
        return table, per_call
    # Room for a few calls and a few dozen items, so that both sides can work at once.
    error_buffer = max(4 * per_call, 64 * ratio)
    return dataclasses.replace(table, samples_per_insert=ratio, error_buffer=error_buffer), per_call
