"""Stores whose batches come out of one table."""

import fractions
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tree

from berus._layout import Layout
from berus.agents._experience import Queued, Replayed
from berus.agents._store import Batches, ReplayFactory, Store
from berus.replay import Replay, Table
from berus.replay._sparse import Entries

_FUSED_BYTES = 8 * 2**20
_LEAST_PRIORITY = 1e-6
"""An item whose error was once exactly 0 must still come up again."""
_COUNTS = ("started_at", "calls", "highest_priority")


class ReplayStore(Store):
    """A running `Replayed`: the table, and the count of updates that are owed."""

    replay: Replay

    def __init__(self, plan: Replayed, count: int, make_replay: ReplayFactory) -> None:
        self._config = config = plan.config
        table = Table(
            max_size=config.replay_capacity,
            min_size=config.min_replay_size,
            sampler="prioritized" if config.priority_exponent else "uniform",
            priority_exponent=config.priority_exponent,
            signature=plan.signature,
        )
        self.signature = table.signature
        self.fused = fused_updates(plan)
        self._table, self._batch_bytes = table.name, _batch_bytes(plan)
        self._rate = fractions.Fraction(config.updates_per_step).limit_denominator(10**9)
        self._slowdown = plan.slowdown_steps
        self.started_at: int | None = None
        """The step before the one at which the table could first be sampled."""
        self.calls = 0
        self.highest_priority = 1.0
        self.replay = make_replay([table])
        priority_fns = {table.name: self._rater(plan)} if config.priority_exponent else None
        self._adders = [plan.adder(self.replay, priority_fns=priority_fns) for _ in range(count)]

    def save(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in _COUNTS}
        return {**super().save(), **counts}

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        for name in _COUNTS:
            setattr(self, name, state[name])

    def due(self, steps: int) -> bool:
        if self.started_at is None:
            if not self.replay.can_sample():
                return False
            self.started_at = steps - 1
        counted = steps - self.started_at
        if self._slowdown is not None:  # The integral of the falling ratio.
            counted = int(2 * counted / (math.sqrt(1 + counted / self._slowdown) + 1))
        earned = counted * self._rate.numerator
        owed = earned // (self.fused * self._rate.denominator) - self.calls
        return owed > 0 and owed >= self._calls_at_once()

    def draw(self) -> Batches:
        config = self._config
        calls = self._calls_at_once()
        shape = (calls * self.fused, config.batch_size)
        info, data = self.replay._sample_sparse(math.prod(shape), self._table)
        self.calls += calls
        weights = None
        if config.priority_exponent:
            probabilities = info.probability.reshape(shape)
            weights = importance_weights(probabilities, config.importance_exponent)
        return Batches([_in_batches(leaf, shape) for leaf in tree.flatten(data)], weights, info.key)

    def reprioritize(self, batches: Batches, priorities: Any) -> None:
        if self._config.priority_exponent and priorities is not None:
            priorities = np.maximum(priorities, _LEAST_PRIORITY)
            self.replay.update_priorities(batches.keys, priorities)
            self.highest_priority = max(self.highest_priority, float(priorities.max()))

    def _calls_at_once(self) -> int:
        """Sparse batches are small, so more of them fit under the limit that `fused` kept to."""
        most = self._config.fused_updates // self.fused
        if most == 1:
            return 1
        call_bytes = self.fused * self._batch_bytes * self.replay._sparse_share(self._table)
        return max(1, min(most, int(_FUSED_BYTES // call_bytes)))

    def _rater(self, plan: Replayed) -> Callable[[Any], float]:
        if plan.priorities is None:
            return lambda _: self.highest_priority
        from berus.agents._compiled import for_one_item

        rate = for_one_item(plan.priorities, self.signature)

        def first_priority(item: Any) -> float:
            if not math.isfinite(priority := float(rate(item))):
                raise FloatingPointError(f"The priority of a new item became {priority}.")
            return max(priority, _LEAST_PRIORITY)

        return first_priority


class QueueStore(Store):
    """A running `Queued`."""

    replay: Replay

    def __init__(self, plan: Queued, count: int, make_replay: ReplayFactory) -> None:
        self._batch_size = plan.batch_size
        # In one step each environment can write two items, and nobody else would make room.
        capacity = max(plan.capacity, plan.batch_size + 2 * count)
        table = Table.queue(max_size=capacity, signature=plan.signature)
        self.signature = table.signature
        self.replay = make_replay([table])
        self._adders = [plan.adder(self.replay, priority_fns=None) for _ in range(count)]

    def due(self, steps: int) -> bool:
        return self.replay.can_sample(self._batch_size)

    def draw(self) -> Batches:
        data = self.replay.sample(self._batch_size).data
        return Batches([leaf[None] for leaf in tree.flatten(data)])


def fused_updates(plan: Replayed) -> int:
    """The updates in one compiled call, if its batches are dense."""
    return max(1, min(plan.config.fused_updates, _FUSED_BYTES // _batch_bytes(plan)))


def _batch_bytes(plan: Replayed) -> int:
    return plan.config.batch_size * Layout.of_spec(plan.signature).nbytes


def _in_batches(leaf: Any, shape: tuple[int, int]) -> Any:
    if isinstance(leaf, Entries):
        places, values = _in_batches(leaf.places, shape), _in_batches(leaf.values, shape)
        return Entries(places, values, leaf.row_shape)
    return leaf.reshape(*shape, *leaf.shape[1:])


def importance_weights(probabilities: Any, exponent: float) -> Any:
    """`(N * P) ** -exponent`, over the largest in its batch. N cancels."""
    return ((probabilities.min(-1, keepdims=True) / probabilities) ** exponent).astype(np.float32)
