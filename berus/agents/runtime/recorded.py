"""Agents that learn from recorded episodes: from those alone, or from those beside their own."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dm_env
import numpy as np
import tree

from berus.agents.definition import AgentDefinition
from berus.agents.experience import Replayed
from berus.agents.policy import Policy, PolicyContext
from berus.agents.runtime.adapter import with_scalars
from berus.agents.runtime.agent import DefinedAgent
from berus.agents.runtime.buffers import Batches, Buffer, ReplayBuffer, ReplayFactory, tables_of
from berus.config import Natural, checked
from berus.datasets import Dataset
from berus.errors import UsageError
from berus.replay import SampleInfo, Table, make_replay
from berus.replay.checkpointing import OwnTables
from berus.types import NestedArray

DEFAULT_SHARE = 0.25
_ROUND = 100
"""Offline, updates run in groups whose size divides this. Any other size is compiled anew."""
_FIRST_RENEWAL, _RENEWAL_FACTOR = 100, 10
"""Extras are computed again after so many updates, and whenever the count has grown by so much."""
_ITEMS_PER_ROW = 2


class _RecordedAgent(DefinedAgent):
    """Feeds a dataset to a buffer, through the agent's own adder.

    If the agent stores extras, such as a recurrent state, its policy reads each episode to compute
    them. They go out of date as it learns, so they are renewed now and then.
    """

    def __init__(self, dataset: Dataset, kind: type[AgentDefinition], *arguments: Any) -> None:
        self._dataset = dataset
        self._follower: Policy | None = None
        super().__init__(kind, *arguments)
        if self._experience is None:
            raise self._needs_replay()

    def _plan(self) -> Replayed:
        if not isinstance(self._experience, Replayed):
            raise self._needs_replay()
        return self._experience

    def _whole_plan(self) -> Replayed:
        """The agent's own, with tables that hold all the data, and put no limit on sampling."""
        plan = dataclasses.replace(self._plan(), recent=False)
        size = _ITEMS_PER_ROW * sum(self._dataset.lengths) + 1
        free = {"max_times_sampled": 0, "samples_per_insert": None, "error_buffer": None}
        limits: dict[str, Any] = {"max_size": size, "min_size": 1, "block_when_full": False, **free}
        tables = [dataclasses.replace(table, **limits) for table in tables_of(plan)]
        if tables[0].sampler != "prioritized":  # Any in a fixed order would give one item for ever.
            tables[0] = dataclasses.replace(tables[0], sampler="uniform")
        return dataclasses.replace(plan, tables=tables)

    def _feed(self, buffer: ReplayBuffer) -> None:
        follower, adapter = self._reader_of_extras(), self._adapter
        kept = follower and copy.deepcopy(follower.save())  # It may share that with the policy.
        has_columns = self._has_scalars and any(x.ndim > 1 for x in self._dataset.rows[2:4])
        for first, steps in self._dataset:
            timestep = adapter.timestep(first)
            buffer.observe_first(0, timestep)
            if follower:
                follower.reset(0)
            for action, following, extras in steps:
                if self._converts:
                    action, following = adapter.inner_action(action), adapter.timestep(following)
                following = with_scalars(following) if has_columns else following
                if follower:
                    extras = _follow(follower, timestep, action, following, self.steps)
                buffer.observe(0, action, timestep := following, extras)
        buffer.flush()
        if follower:
            follower.restore(kept or {})
        self._check_size(buffer)

    def _check_size(self, buffer: ReplayBuffer) -> None:
        name, size = self._dataset.name, buffer.replay.size(buffer.table)
        if not size:
            raise UsageError(f"The episodes of {name} are too short for one item of this agent.")
        if size > _ITEMS_PER_ROW * sum(self._dataset.lengths):
            raise UsageError(f"The agent makes over {_ITEMS_PER_ROW} items of each step of {name}.")

    def _reader_of_extras(self) -> Policy | None:
        """A policy for one environment, with the present weights; None if it has no extras."""
        if self._follower is None:
            context = PolicyContext(self._rng, follows=True)
            self._follower = follower = self._model.make_follower(context)
            first, (step, *_) = next(iter(self._dataset))
            timesteps = [self._adapter.timestep(x) for x in (first, with_scalars(step[1]))]
            action, kept = self._adapter.inner_action(step[0]), copy.deepcopy(follower.save())
            with _unchanged(self._rng):
                follower.reset(0)
                extras = _follow(follower, timesteps[0], action, timesteps[1], self.steps)
            self._has_extras = bool(tree.flatten(extras))
            follower.restore(kept)
        self._follower.refresh()
        return self._follower if self._has_extras else None

    def _is_stale(self, fed_at: int | None, updates: int) -> bool:
        if fed_at is None or updates < _renewal_after(fed_at):
            return fed_at is None
        return not self._model.holds_replay and self._reader_of_extras() is not None

    def _needs_replay(self) -> UsageError:
        return UsageError(
            f"{type(self.definition).__name__} does not learn from replay, so it cannot use "
            "recorded episodes. Agents that can include bc, iql, dqn, sac and generalist."
        )


class OfflineAgent(_RecordedAgent):
    """What `make_agent` gives for a `dataset`. Its `steps` are its updates."""

    _buffer: "_OfflineBuffer"

    def learn(self, updates: int) -> Mapping[str, float]:
        total = self.steps + checked("updates", updates, Natural)
        while self.steps < total and self._learner is not None:
            if self._is_stale(self._buffer.fed_at, self.steps):
                self._renew()
            buffer = self._buffer
            buffer.group = min(total - self.steps, buffer.fused - self.steps % buffer.fused)
            self.metrics, _, weights = self._learner.learn_from(buffer)
            self._policy.refresh(weights)
            self.steps += buffer.group
        return self.metrics

    @property
    def group_size(self) -> int:
        """The updates of one compiled call. `learn` is quickest on multiples of it."""
        return self._buffer.fused

    def checkpoint_state(self) -> dict[str, Any]:
        return {**super().checkpoint_state(), "dataset": self._dataset.digest}

    def restore(self, state: Mapping[str, Any]) -> None:
        """A state from other data, or from none, gives all but its table."""
        if isinstance(state, Mapping) and state.get("dataset") != self._dataset.digest:
            if self._model.holds_replay and self._buffer.fed_at is not None:
                raise UsageError("That state is from other data. Restore it into a new agent.")
            state = {**state, "replay": None, "store": {**self._buffer.save(), "fed_at": None}}
        super().restore(state)

    def observe_first_in(self, index: int, timestep: dm_env.TimeStep) -> None:
        raise UsageError(
            "An agent with a dataset does not learn in a loop. Call learn(updates), and play "
            "its evaluation_actor()."
        )

    def _renew(self) -> None:
        old = self._buffer
        if old.replay.size(old.table):
            self._buffer = self._make_buffer(None)  # type: ignore[assignment]
            old.replay.close()
        self._feed(self._buffer)
        self._buffer.fed_at = self.steps

    def _new_buffer(self, open_replay: ReplayFactory) -> Buffer:
        return _OfflineBuffer(self._whole_plan(), open_replay, self.definition.uses_tensorflow)


class DemonstratedAgent(_RecordedAgent):
    """What `make_agent` gives for `demonstrations`. Checkpoints do not hold a copy of those."""

    _buffer: "_MixedBuffer"

    def __init__(self, share: float, *arguments: Any) -> None:
        self._share = share
        super().__init__(*arguments)
        self._renew(0)

    def update(self, wait: bool = False) -> None:
        buffer, learner = self._buffer, self._learner
        if buffer is not None and learner is not None and buffer.should_update(self.steps):
            if self._is_stale(buffer.fed_at, updates := buffer.calls * buffer.fused):
                self._renew(updates)
            super().update()

    def restore_weights(self, state: Mapping[str, Any]) -> None:
        super().restore_weights(state)
        if self._reader_of_extras() is not None:
            self._buffer.fed_at = None

    def _renew(self, updates: int) -> None:
        def open_replay(tables: Sequence[Table]) -> Any:
            return make_replay(tables, seed=self._replay_seed + 1 + updates)

        with OwnTables():  # Those of an enclosing actor would be saved.
            shown = ReplayBuffer(self._whole_plan(), 1, open_replay, sparse=False)
        self._feed(shown)
        self._buffer.shown, self._buffer.fed_at = shown, updates

    def _new_buffer(self, open_replay: ReplayFactory) -> Buffer:
        return _MixedBuffer(self._plan(), self.num_environments, open_replay, self._share)


class _OfflineBuffer(ReplayBuffer):
    """Gives `group` batches at a time."""

    def __init__(self, plan: Replayed, open_replay: ReplayFactory, sparse: bool) -> None:
        super().__init__(plan, 1, open_replay, sparse)
        self.group = self.fused = max(n for n in range(1, self.fused + 1) if _ROUND % n == 0)
        self.fed_at: int | None = None

    def sample(self) -> Batches:
        return self.draw(self.group, self._config.batch_size)

    def save(self) -> dict[str, Any]:
        return {**super().save(), "fed_at": self.fed_at}

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self.fed_at = state["fed_at"]


class _MixedBuffer(ReplayBuffer):
    """The last items of each batch are from `shown`, which has priorities of its own."""

    shown: ReplayBuffer

    def __init__(
        self, plan: Replayed, count: int, open_replay: ReplayFactory, share: float
    ) -> None:
        size = plan.config.batch_size
        self._own = size - round(share * size)
        if not 0 < self._own < size:
            raise UsageError(
                f"A demonstration_share of {share} is {size - self._own} of the {size} items in a "
                "batch. It must leave at least one of each kind."
            )
        super().__init__(plan, count, open_replay, sparse=False)
        self.fed_at: int | None = None

    def sample(self) -> Batches:
        self.calls += 1
        counts = self._own, self._config.batch_size - self._own
        own, shown = self.draw(self.fused, counts[0]), self.shown.draw(self.fused, counts[1])

        def joined(*parts: Any) -> Any:
            return np.concatenate(parts, axis=1)

        pairs = zip(own.info, shown.info, strict=True)
        info = (joined(*(x.reshape(self.fused, -1) for x in pair)).ravel() for pair in pairs)
        weights = joined(own.weights, shown.weights) if self.is_prioritized else None
        return Batches(list(map(joined, own.data, shown.data)), weights, SampleInfo._make(info))

    def reprioritize(self, batches: Batches, priorities: Any) -> None:
        if priorities is None:
            return
        is_own = np.arange(batches.info.key.size) % self._config.batch_size < self._own
        for update, chosen in (super().reprioritize, is_own), (self.shown.reprioritize, ~is_own):
            info = SampleInfo._make(x[chosen] for x in batches.info)
            update(batches._replace(info=info), np.ravel(priorities)[chosen])


def _follow(
    policy: Policy, before: dm_env.TimeStep, action: NestedArray, after: dm_env.TimeStep, steps: int
) -> NestedArray:
    """The extras that the policy would have stored, had it taken that action."""
    policy.expect(0, action)
    policy.act([before.observation], steps)
    policy.observe(0, action, after)
    return policy.extras(0)


def _renewal_after(updates: int) -> int:
    if updates < _FIRST_RENEWAL:
        return _FIRST_RENEWAL
    powers = int(math.log(updates / _FIRST_RENEWAL + 1e-9, _RENEWAL_FACTOR)) + 1
    return int(_FIRST_RENEWAL * _RENEWAL_FACTOR**powers)


@contextlib.contextmanager
def _unchanged(rng: np.random.Generator) -> Iterator[None]:
    state = rng.bit_generator.state
    yield
    rng.bit_generator.state = state
