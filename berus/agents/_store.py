"""What holds a running agent's experience, whichever kind its definition asks for."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import dm_env

from berus.adders import Adder, SequenceAdder
from berus.replay import Replay, Table
from berus.types import NestedArray, NestedSpec

ReplayFactory: TypeAlias = Callable[[Sequence[Table]], Replay]


class Batches(NamedTuple):
    """The input of one compiled call: k batches."""

    data: Sequence[Any]
    """The leaves of the store's `signature`, each [k, ...]: arrays, or sparse `Entries`."""
    weights: Any = None
    """Importance weights, [k, B]."""
    keys: Any = None


class Store(abc.ABC):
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
    def due(self, steps: int) -> bool:
        """Whether to draw and learn, after `steps` environment steps."""

    @abc.abstractmethod
    def draw(self) -> Batches: ...

    def reprioritize(self, batches: Batches, priorities: Any) -> None:  # noqa: B027
        """Takes the priorities that learning from `batches` gave."""

    def save(self) -> dict[str, Any]:
        """The counts, and the rows that wait for an item. The tables go to a file of their own."""
        carried = [adder._save_carried() for adder in self._sequence_adders()]
        return {"carried": carried} if any(carried) else {}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Takes back what `save` gave."""
        for adder, carried in zip(self._sequence_adders(), state.get("carried", ()), strict=False):
            adder._restore_carried(carried)

    def _sequence_adders(self) -> list[SequenceAdder]:
        return [adder for adder in self._adders if isinstance(adder, SequenceAdder)]
