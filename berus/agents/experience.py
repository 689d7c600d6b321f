"""The ways in which a definition can have its steps stored and turned into batches."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from berus.adders import Adder, EndBehavior, NStepTransitionAdder, SequenceAdder
from berus.config import Count, Fraction, NonNegative, Positive
from berus.errors import UsageError
from berus.replay import Table
from berus.specs import EnvironmentSpec
from berus.types import NestedSpec, NestedTensor

__all__ = [
    "AdderFactory",
    "Experience",
    "Queued",
    "ReplayConfig",
    "Replayed",
    "Rollout",
    "RolloutConfig",
    "Rollouts",
    "SideTable",
    "masked_sequences",
]

AdderFactory: TypeAlias = Callable[..., Adder]
"""Makes an adder from a replay: an adder's class, or a function.

The adder writes to the agent's table, with the agent's priorities. If the factory has a parameter
`priority_fns`, it is given those as well.
"""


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
    """Updates that are sampled and run as one group. The actor gets new weights after each."""
    priority_exponent: NonNegative = 0.0
    """Above 0, items are sampled in proportion to their error to this power."""
    importance_exponent: Fraction = 0.5
    """How far importance weights undo the bias of prioritised sampling."""

    def __post_init__(self) -> None:
        if self.min_replay_size > self.replay_capacity:
            raise UsageError(
                f"min_replay_size is {self.min_replay_size}, but it must be at most "
                f"replay_capacity, which is {self.replay_capacity}."
            )

    def table(self, signature: NestedSpec) -> Table:
        """The table that these options describe, for items of that spec."""
        return Table(
            max_size=self.replay_capacity,
            min_size=self.min_replay_size,
            sampler="prioritized" if self.priority_exponent else "uniform",
            priority_exponent=self.priority_exponent,
            signature=signature,
        )


@dataclasses.dataclass(frozen=True)
class Replayed:
    """Experience that goes through an adder into a table, and is sampled from there."""

    adder: AdderFactory
    signature: NestedSpec
    """The spec of the adder's items. Their shapes must be fixed."""
    config: ReplayConfig
    _: dataclasses.KW_ONLY
    steps_per_item: Positive = 1
    """About how many steps go by between two items. Several actors are paced by it."""
    priorities: Callable[[NestedTensor], NestedTensor] | None = None
    """From a batch to [B]. With it, an actor computes the first priority of each of its items."""
    slowdown_steps: Positive | None = None
    """With it, updates per step fall as `1 / sqrt(1 + steps / this)`. Actors in other processes
    are held to the starting ratio."""
    recent: bool = False
    """Without priorities, an item's chance grows with the number of updates before it was made."""
    tables: Sequence[Table] = ()
    """In place of `config.table(signature)`. The batches come from the first. If that has
    `samples_per_insert` or `max_times_sampled`, there is an update whenever it has a batch."""

    @classmethod
    def transitions(
        cls, spec: EnvironmentSpec, config: ReplayConfig, extras_spec: NestedSpec = ()
    ) -> "Replayed":
        """One n-step `Transition` for each action."""
        adder = functools.partial(
            NStepTransitionAdder,
            n_step=config.n_step,
            discount=config.discount,
            short_items_at_start=False,
        )
        return cls(adder, NStepTransitionAdder.item_spec(spec, extras_spec), config)


@dataclasses.dataclass(frozen=True)
class Queued:
    """Experience that goes through an adder into a queue. Each item is learned from once."""

    adder: AdderFactory
    signature: NestedSpec
    _: dataclasses.KW_ONLY
    batch_size: int
    capacity: int
    """Items that may wait. Actors in other processes are held back beyond that."""


@dataclasses.dataclass(frozen=True)
class SideTable:
    """A table from which each rollout brings a batch along. Until it has an item, that is zeros."""

    adder: AdderFactory
    signature: NestedSpec
    _: dataclasses.KW_ONLY
    batch_size: int
    capacity: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class RolloutConfig:
    """The options of every agent that learns from its latest steps."""

    discount: Fraction = 0.99
    """Gamma: how much a reward one step later is worth."""
    rollout_length: Count = 32
    """Steps of each environment between updates."""
    learn_at_episode_end: bool = True
    """With one environment, an episode's end also ends the rollout."""


@dataclasses.dataclass(frozen=True)
class Rollouts:
    """Experience that is learned from as soon as it is gathered, as one `Rollout`, and dropped."""

    spec: EnvironmentSpec
    config: RolloutConfig
    extras_spec: NestedSpec = ()
    tables: Mapping[str, SideTable] = dataclasses.field(default_factory=dict)


class Rollout(NamedTuple):
    """T steps of N environments. Every leaf is [T, N, ...], except in `replayed`."""

    observation: NestedTensor
    action: NestedTensor
    reward: NestedTensor
    discount: NestedTensor
    """The environment's: 0 where the episode terminated, and without gamma."""
    next_observation: NestedTensor
    """Where `last` is True, the episode's true final observation."""
    first: Any
    """Whether `observation` starts an episode."""
    last: Any
    """Whether `next_observation` ends one, by termination or by a time limit."""
    extras: NestedTensor
    mask: Any
    """True for a real step, and False for the padding after an environment's real steps."""
    replayed: Any = ()
    """A batch from each `SideTable`, by its name."""


Experience: TypeAlias = Replayed | Queued | Rollouts
"""What `AgentDefinition.experience` returns."""


def masked_sequences(
    spec: EnvironmentSpec,
    length: int,
    period: int,
    extras_spec: NestedSpec = (),
    end: EndBehavior = EndBehavior.ZERO_PAD,
) -> tuple[AdderFactory, NestedSpec]:
    """The `adder` and `signature` for `MaskedStep` items of `length` rows."""
    adder = functools.partial(
        SequenceAdder, sequence_length=length, period=period, end_of_episode_behavior=end, mask=True
    )
    return adder, SequenceAdder.item_spec(spec, extras_spec, length, mask=True)
