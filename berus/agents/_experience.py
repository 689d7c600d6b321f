"""How a definition's steps are stored, and when they come back as batches."""

import dataclasses
import fractions
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tree

from berus._config import Count, Fraction, NonNegative, Positive
from berus._errors import UsageError
from berus._files import PathLike
from berus.adders import Adder, NStepTransitionAdder
from berus.adders._base import PriorityFns
from berus.replay import Table, make_replay
from berus.specs import EnvironmentSpec
from berus.types import NestedSpec

_FUSED_BYTES = 8 * 2**20
_COUNTS = ("started_at", "calls", "highest_priority")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig:
    """The options of every agent that learns from replayed transitions."""

    discount: Fraction = 0.99
    """Gamma: how much a reward one step later is worth."""
    n_step: Count = 1
    """Rewards summed before bootstrapping."""
    batch_size: Count = 32
    """Items in each update."""
    replay_capacity: Count = 10_000
    """Items kept; the oldest leave first."""
    min_replay_size: Count = 100
    """Items needed before learning starts."""
    updates_per_step: Positive = 1.0
    """Updates for each environment step; 0.25 is one for every four."""
    fused_updates: Count = 32
    """Updates run in one compiled call. The actor lags by up to this many; 1 is the textbook."""
    priority_exponent: NonNegative = 0.0
    """Above 0, items are drawn in proportion to their error to this power."""
    importance_exponent: Fraction = 0.5
    """How far importance weights undo the bias of prioritised draws."""

    def __post_init__(self) -> None:
        if self.min_replay_size > self.replay_capacity:
            raise UsageError(
                f"min_replay_size is {self.min_replay_size}, but it must be at most "
                f"replay_capacity, which is {self.replay_capacity}."
            )


@dataclasses.dataclass(frozen=True)
class Replayed:
    """Experience that goes through an adder into a table, and is sampled from there."""

    adder: Callable[..., Adder]
    """Makes an adder from a replay and the keyword `priority_fns`."""
    signature: NestedSpec
    """The spec of the adder's items. Their shapes must be fixed."""
    config: ReplayConfig

    @classmethod
    def transitions(
        cls, spec: EnvironmentSpec, config: ReplayConfig, extras_spec: NestedSpec = ()
    ) -> "Replayed":
        """One n-step `Transition` for each action."""

        def adder(replay: Any, priority_fns: PriorityFns | None) -> Adder:
            return NStepTransitionAdder(
                replay,
                config.n_step,
                config.discount,
                priority_fns=priority_fns,
                short_items_at_start=False,
            )

        return cls(adder, NStepTransitionAdder.item_spec(spec, extras_spec), config)


class Batches(NamedTuple):
    """The input of one compiled call. Every leaf is [k, B, ...]."""

    data: Any
    weights: Any
    """Importance weights, or None."""
    keys: Any


class ReplayStore:
    """A running `Replayed`: the table, and the count of updates that are owed."""

    def __init__(
        self, plan: Replayed, backend: str, seed: int, restore: PathLike | None = None
    ) -> None:
        self._plan = plan
        self._config = config = plan.config
        self._table = Table(
            max_size=config.replay_capacity,
            min_size=config.min_replay_size,
            sampler="prioritized" if config.priority_exponent else "uniform",
            priority_exponent=config.priority_exponent,
            signature=plan.signature,
        )
        leaves = tree.flatten(self._table.signature)
        item_bytes = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves)
        most = _FUSED_BYTES // (config.batch_size * item_bytes)
        self.fused = max(1, min(config.fused_updates, most))
        self._rate = fractions.Fraction(config.updates_per_step).limit_denominator(10**9)
        try:
            self.replay = make_replay(self._table, backend, seed=seed, restore=restore)
        except FileNotFoundError:
            raise UsageError(f"{restore} is missing.") from None
        except ValueError as error:
            raise UsageError(str(error)) from None
        self.started_at: int | None = None
        """The step before the one at which the table could first be sampled."""
        self.calls = 0
        self.highest_priority = 1.0

    def save(self) -> dict[str, Any]:
        """The counts. The table goes to a file of its own."""
        return {name: getattr(self, name) for name in _COUNTS}

    def restore(self, state: Mapping[str, Any]) -> None:
        for name in _COUNTS:
            setattr(self, name, state[name])

    def make_adder(self) -> Adder:
        highest = {self._table.name: lambda _: self.highest_priority}
        prioritized = self._config.priority_exponent > 0
        return self._plan.adder(self.replay, priority_fns=highest if prioritized else None)

    def due(self, steps: int) -> bool:
        """Whether, after `steps` environment steps, enough updates are owed to fill a call."""
        if self.started_at is None:
            if not self.replay.can_sample():
                return False
            self.started_at = steps - 1
        earned = (steps - self.started_at) * self._rate.numerator
        return earned >= (self.calls + 1) * self.fused * self._rate.denominator

    def draw(self) -> Batches:
        config = self._config
        shape = (self.fused, config.batch_size)
        info, data = self.replay.sample(math.prod(shape))
        self.calls += 1
        weights = None
        if config.priority_exponent:
            probabilities = info.probability.reshape(shape)
            weights = importance_weights(probabilities, config.importance_exponent)
        leaves = [leaf.reshape(*shape, *leaf.shape[1:]) for leaf in tree.flatten(data)]
        return Batches(leaves, weights, info.key)

    def reprioritize(self, batches: Batches, priorities: Any) -> None:
        if self._config.priority_exponent and priorities is not None:
            # An item whose error was once exactly 0 must still come up again.
            priorities = np.maximum(priorities, 1e-6)
            self.replay.update_priorities(batches.keys, priorities)
            self.highest_priority = max(self.highest_priority, float(priorities.max()))


def importance_weights(probabilities: Any, exponent: float) -> Any:
    """`(N * P) ** -exponent`, over the largest in its batch. N cancels."""
    return ((probabilities.min(-1, keepdims=True) / probabilities) ** exponent).astype(np.float32)
