"""Buffers hold a running agent's experience, and say when to learn from it.

There is one for each kind of experience: `Replayed`, `Queued` and `Rollouts`.
"""

import abc
import collections
import dataclasses
import fractions
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import dm_env
import numpy as np
import tree

from berus.adders import Adder, ForkingAdder, SequenceAdder, TrajectoryBuffer
from berus.agents.experience import (
    AdderFactory,
    Experience,
    Queued,
    Replayed,
    Rollout,
    Rollouts,
    SideTable,
)
from berus.errors import UsageError
from berus.layout import ArraySpec, Layout, array_specs
from berus.replay import Replay, Table
from berus.replay.base import PriorityFns, SamePriority, WithPriorities
from berus.replay.iterator import importance_weights
from berus.replay.limiter import Limiter
from berus.replay.sparse import SparseArray
from berus.types import NestedArray, NestedSpec

ReplayFactory: TypeAlias = Callable[[Sequence[Table]], Replay]

_FLAG = ArraySpec((), np.dtype(bool))
_HALVINGS = 3
"""A short rollout is padded to the full length or one of this many halves of it, since each
length is compiled on its own."""
_WORTH_COMPILING = 2**14
"""One of those halves comes into use once it would have saved so many steps of padding."""
_IN_A_ROW = 4
"""If so many first rollouts all have one short length, it is taken to be that of every episode."""
_FUSED_BYTES = 8 * 2**20
_LEAST_PRIORITY = 1e-6
"""An item whose error was once exactly 0 must still come up again."""
_COUNTS = ("started_at", "calls", "highest_priority")


class Batches(NamedTuple):
    """The input of one compiled call: k batches."""

    data: Sequence[Any]
    """The leaves of the buffer's `signature`, each [k, ...]: arrays, or sparse `SparseArray`."""
    weights: Any = None
    """Importance weights, [k, B]."""
    info: Any = None
    """The `SampleInfo` of all k x B items, if they are from a table."""


class Buffer(abc.ABC):
    signature: NestedSpec
    """A nest with the structure of a batch."""
    replay: Replay | None = None
    _adders: Sequence[Adder] = ()
    """One for each environment."""

    def observe_first(self, index: int, timestep: dm_env.TimeStep) -> None:
        self._adders[index].reset()
        self._adders[index].add_first(timestep)

    def observe(
        self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep, extras: NestedArray
    ) -> None:
        self._adders[index].add(action, next_timestep, extras)

    def flush(self) -> None:
        """Delivers the items that are made but not yet in their tables."""
        for adder in self._adders:
            adder.close()

    @abc.abstractmethod
    def should_update(self, steps: int) -> bool:
        """Whether to sample and learn, after `steps` environment steps."""

    def is_full(self) -> bool:
        """Whether only sampling can make room for the next step."""
        return False

    @abc.abstractmethod
    def sample(self) -> Batches: ...

    def reprioritize(self, batches: Batches, priorities: Any) -> None:  # noqa: B027
        """Takes the priorities that learning from `batches` gave."""

    def save(self) -> dict[str, Any]:
        """The counts, and the rows that wait for an item. The tables go to a file of their own."""
        carried = [adder.save() for adder in self._sequence_adders()]
        return {"carried": carried} if any(carried) else {}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Takes back what `save` gave."""
        for adder, carried in zip(self._sequence_adders(), state.get("carried", ()), strict=False):
            adder.restore(carried)

    def _sequence_adders(self) -> list[SequenceAdder]:
        return [adder for adder in self._adders if isinstance(adder, SequenceAdder)]


def make_buffer(plan: Experience, count: int, make_replay: ReplayFactory, sparse: bool) -> Buffer:
    """The buffer that `plan` describes, for `count` environments.

    With `sparse`, its batches may have a `SparseArray` in place of a leaf.
    """
    if isinstance(plan, Replayed):
        return ReplayBuffer(plan, count, make_replay, sparse)
    if isinstance(plan, Queued):
        return QueueBuffer(plan, count, make_replay)
    if isinstance(plan, Rollouts):
        return RolloutBuffer(plan, count, make_replay)
    raise TypeError(
        f"experience() returned a {type(plan).__name__}; expected Replayed, Queued or Rollouts."
    )


class ReplayBuffer(Buffer):
    """A running `Replayed`: the table, and the count of updates that are owed."""

    replay: Replay

    def __init__(
        self, plan: Replayed, count: int, make_replay: ReplayFactory, sparse: bool = True
    ) -> None:
        self._config, self._sparse = plan.config, sparse
        table, *others = tables_of(plan)
        self._is_by_age = _is_by_age(plan)
        self.is_prioritized = table.sampler == "prioritized" and not self._is_by_age
        _check_batches_fit(table, plan.config.batch_size)
        self._follows_table = sets_the_pace(table)
        self.signature = table.signature
        self.fused = fused_updates(plan)
        self.table, self._batch_bytes = table.name, _batch_bytes(plan)
        rate = fractions.Fraction(plan.config.updates_per_step).limit_denominator(10**9)
        self._calls_a_step = rate.numerator, self.fused * rate.denominator
        self._slowdown = plan.slowdown_steps
        self.started_at: int | None = None
        """The step before the one at which the table could first be sampled."""
        self.calls = 0
        self._too_few = 0
        """So many owed calls were found not to fill a group. Finding out takes long."""
        self.highest_priority = 1.0
        self.replay = make_replay([table, *others])
        priority_fns: dict[str, Any] | None = None
        if plan.tables or table.sampler == "prioritized":
            priority_fns = dict.fromkeys(x.name for x in (table, *others))
            priority_fns[table.name] = (
                self._priority_function(plan) if table.sampler == "prioritized" else None
            )
        self._adders = [_make_adder(plan.adder, self.replay, priority_fns) for _ in range(count)]

    def save(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in _COUNTS}
        return {**super().save(), **counts}

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        for name in _COUNTS:
            setattr(self, name, state[name])

    def should_update(self, steps: int) -> bool:
        if self._follows_table:
            return self.replay.can_sample(self._config.batch_size, self.table)
        if self.started_at is None:
            if not self.replay.can_sample(1, self.table):
                return False
            self.started_at = steps - 1
        counted = steps - self.started_at
        if self._slowdown is not None:  # The integral of the falling ratio.
            counted = int(2 * counted / (math.sqrt(1 + counted / self._slowdown) + 1))
        numerator, denominator = self._calls_a_step
        owed = counted * numerator // denominator - self.calls
        if owed <= self._too_few:
            return False
        self._too_few = 0 if owed >= self._calls_at_once() else owed
        return not self._too_few

    def is_full(self) -> bool:
        return self._follows_table and not self.replay.can_insert(1, self.table)

    def sample(self) -> Batches:
        calls = self._calls_at_once()
        batches = self.draw(calls * self.fused, self._config.batch_size)
        self.calls, self._too_few = self.calls + calls, 0
        return batches

    def draw(self, count: int, size: int) -> Batches:
        """So many batches of that size. They do not count towards the updates that are owed."""
        config, shape = self._config, (count, size)
        sample = self.replay.sample_sparse if self._sparse else self.replay.sample
        info, data = sample(math.prod(shape), self.table)
        weights = None
        if self._is_by_age:
            self.highest_priority += count
        elif self.is_prioritized:
            probabilities = info.probability.reshape(shape)
            weights = importance_weights(probabilities, config.importance_exponent)
        return Batches([_in_batches(leaf, shape) for leaf in tree.flatten(data)], weights, info)

    def reprioritize(self, batches: Batches, priorities: Any) -> None:
        if self.is_prioritized and priorities is not None:
            priorities = np.maximum(priorities, _LEAST_PRIORITY)
            self.replay.update_priorities(batches.info.key, priorities, self.table)
            self.highest_priority = max(self.highest_priority, float(priorities.max()))

    def _calls_at_once(self) -> int:
        """Sparse batches are small, so more of them fit under the limit that `fused` kept to."""
        most = self._config.fused_updates // self.fused
        if most == 1 or not self._sparse or self._follows_table:
            return 1
        call_bytes = self.fused * self._batch_bytes * self.replay.sparse_share(self.table)
        return max(1, min(most, int(_FUSED_BYTES // call_bytes)))

    def _priority_function(self, plan: Replayed) -> Callable[[Any], float]:
        if plan.priorities is None or self._is_by_age:
            return SamePriority(lambda: self.highest_priority)
        from berus.agents.runtime.jit import for_one_item

        priority_fn = for_one_item(plan.priorities, self.signature)

        def first_priority(item: Any) -> float:
            if not math.isfinite(priority := float(priority_fn(item))):
                raise FloatingPointError(f"The priority of a new item became {priority}.")
            return max(priority, _LEAST_PRIORITY)

        return first_priority


class QueueBuffer(Buffer):
    """A running `Queued`."""

    replay: Replay

    def __init__(self, plan: Queued, count: int, make_replay: ReplayFactory) -> None:
        self._batch_size = plan.batch_size
        # In one step each environment can write two items, and nobody else would make room.
        capacity = max(plan.capacity, plan.batch_size + 2 * count)
        table = Table.queue(max_size=capacity, signature=plan.signature)
        self.signature = table.signature
        self.replay = make_replay([table])
        self._adders = [_make_adder(plan.adder, self.replay, None) for _ in range(count)]

    def should_update(self, steps: int) -> bool:
        return self.replay.can_sample(self._batch_size)

    def sample(self) -> Batches:
        info, data = self.replay.sample(self._batch_size)
        return Batches([leaf[None] for leaf in tree.flatten(data)], None, info)


class RolloutBuffer(Buffer):
    """A running `Rollouts`. When one environment has enough steps, those of all make a batch."""

    def __init__(self, plan: Rollouts, count: int, make_replay: ReplayFactory) -> None:
        spec, length = plan.spec, plan.config.rollout_length
        self._steps = TrajectoryBuffer(
            length, count, environment_spec=spec, extras_spec=plan.extras_spec
        )
        self._lengths: list[int] = sorted({-(-length // 2**i) for i in range(_HALVINGS + 1)})
        self._ends_with_episode = plan.config.learn_at_episode_end and count == 1
        self._episode_ended = False
        self._usual_length: int | None = None
        """In many tasks all episodes have one length. So the first short length counts as one
        of the halves, for the rollouts that have just that length."""
        self._savings = collections.Counter[int]()
        self._tables = dict(sorted(plan.tables.items()))
        row = array_specs((*spec, spec.observations, _FLAG, _FLAG, plan.extras_spec, _FLAG))
        self.signature = Rollout._make([*row, {n: t.signature for n, t in self._tables.items()}])
        if self._tables:
            self.replay = replay = make_replay([_table(*entry) for entry in self._tables.items()])
            self._adders = [self._side_adder(replay) for _ in range(count)]

    def observe_first(self, index: int, timestep: dm_env.TimeStep) -> None:
        self._steps.observe_first_in(index, timestep)
        if self._adders:
            super().observe_first(index, timestep)

    def observe(
        self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep, extras: NestedArray
    ) -> None:
        self._steps.observe_in(index, action, next_timestep, extras)
        if self._ends_with_episode and next_timestep.last():
            self._episode_ended = True
        if self._adders:
            super().observe(index, action, next_timestep, extras)

    def save(self) -> dict[str, Any]:
        savings = list(self._savings.items())
        return {**super().save(), "usual_length": self._usual_length, "savings": savings}

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self._usual_length = state.get("usual_length")
        self._savings = collections.Counter(dict(state.get("savings", ())))

    def should_update(self, steps: int) -> bool:
        return self._episode_ended or self._steps.full()

    def sample(self) -> Batches:
        self._episode_ended = False
        leaves = self._steps.drain_leaves(self._padded_length(len(self._steps)))
        replayed = [leaf for entry in self._tables.items() for leaf in self._side_batch(*entry)]
        return Batches([leaf[None] for leaf in (*leaves, *replayed)])

    def _padded_length(self, longest: int) -> int:
        length, full = next(n for n in self._lengths if n >= longest), self._lengths[-1]
        if self._usual_length is None and longest < full:
            self._usual_length = longest
        if longest == self._usual_length:
            length = longest
        self._savings[length] += full - length
        if self._savings == {longest: _IN_A_ROW * (full - longest)}:
            self._savings[length] += _WORTH_COMPILING
        return length if self._savings[length] >= _WORTH_COMPILING else full

    def _side_adder(self, replay: Replay) -> Adder:
        tables = self._tables.items()
        return ForkingAdder([_make_adder(t.adder, replay, {name: None}) for name, t in tables])

    def _side_batch(self, name: str, table: SideTable) -> list[Any]:
        if self.replay is not None and self.replay.can_sample(table.batch_size, name):
            return list(tree.flatten(self.replay.sample(table.batch_size, name).data))
        leaves = tree.flatten(table.signature)
        return [np.zeros((table.batch_size, *leaf.shape), leaf.dtype) for leaf in leaves]


def _table(name: str, table: SideTable) -> Table:
    return Table(name, max_size=table.capacity, signature=table.signature)


def _make_adder(factory: AdderFactory, replay: Replay, priority_fns: PriorityFns | None) -> Adder:
    named = "priority_fns" in inspect.signature(factory).parameters
    keywords = {"priority_fns": priority_fns} if named else {}
    return factory(WithPriorities(replay, priority_fns), **keywords)


def _check_batches_fit(table: Table, batch_size: int) -> None:
    """Otherwise the adders and the learner would wait for each other."""
    limiter = Limiter.of(table)
    if batch_size > (most := limiter.high - limiter.low - limiter.ratio + 1):
        option = "max_size" if table.block_when_full else "error_buffer"
        raise UsageError(
            f"batch_size is {batch_size}, but the limits of table {table.name!r} allow at most "
            f"{int(most)}. Raise its {option}."
        )


def tables_of(plan: Replayed) -> list[Table]:
    """The learner's table, and then any others."""
    tables = list(plan.tables) or [plan.config.table(plan.signature)]
    if _is_by_age(plan):
        tables[0] = dataclasses.replace(tables[0], sampler="prioritized", priority_exponent=1.0)
    return tables


def _is_by_age(plan: Replayed) -> bool:
    """Then a new item gets the highest priority so far, which rises by 1 with each update."""
    return plan.recent and not plan.config.priority_exponent


def sets_the_pace(table: Table) -> bool:
    """Whether its own limits say when to learn, and not `updates_per_step`."""
    return bool(table.samples_per_insert or table.max_times_sampled)


def fused_updates(plan: Replayed) -> int:
    """The updates in one compiled call, if its batches are dense."""
    if sets_the_pace(tables_of(plan)[0]):
        return 1
    return max(1, min(plan.config.fused_updates, _FUSED_BYTES // _batch_bytes(plan)))


def _batch_bytes(plan: Replayed) -> int:
    return plan.config.batch_size * Layout.of_spec(plan.signature).nbytes


def _in_batches(leaf: Any, shape: tuple[int, int]) -> Any:
    if isinstance(leaf, SparseArray):
        indices, values = _in_batches(leaf.indices, shape), _in_batches(leaf.values, shape)
        return SparseArray(indices, values, leaf.row_shape)
    return leaf.reshape(*shape, *leaf.shape[1:])
