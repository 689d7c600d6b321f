"""What both back ends offer: to learners a `Replay`, and to adders a `Writer`."""

import abc
import functools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from berus.config import Count, Positive, checked
from berus.errors import UsageError, unknown
from berus.files import PathLike
from berus.finite import are_plainly_nonnegative
from berus.machine import require_tensorflow
from berus.replay.items import ItemLayout
from berus.replay.iterator import BatchIterator, Prefetcher
from berus.replay.samples import PaddedSample, Sample
from berus.replay.table import DEFAULT_PRIORITY_TABLE, Table, check_fits, check_priority
from berus.types import NestedSpec

DEFAULT_TIMEOUT = 10.0

Entry = tuple[str, float, Any]
"""A table's name, a priority and an item."""

PriorityFns = Mapping[str, Callable[[Any], float] | None]
"""For each table to write to, a function from an item to its priority, or None for 1."""

Prefill = Mapping[str, Iterable[Any]] | Iterable[Any]
Keys = NDArray[np.uint64]
Floats = NDArray[np.float64]
_NO_KEYS = np.zeros(0, np.uint64)
ReplayT = TypeVar("ReplayT", bound="Replay")


class SamePriority:
    """A priority function that reads no item, so an adder need not put one together for it."""

    def __init__(self, current: Callable[[], float]) -> None:
        self.current = current

    def __call__(self, item: Any) -> float:
        return self.current()


class Writer(abc.ABC):
    """Carries one adder's items to their tables."""

    @abc.abstractmethod
    def signature(self, table: str) -> NestedSpec:
        """The spec of the table's items, or None if that is not settled yet."""

    @abc.abstractmethod
    def write(self, entries: Sequence[Entry]) -> None:
        """Accepts all of `entries`, or raises and accepts none.

        Each table must have room for one item. Further ones stay pending until sampling makes
        room, so that the last step of an episode, which makes several items, cannot get stuck.
        """

    def end_episode(self) -> None:
        self.flush()

    def flush(self) -> None:  # noqa: B027
        """Returns once every accepted item is in its table or pending for lack of room."""


class Destination(abc.ABC):
    """Something that an adder can write to."""

    default_priority_fns: PriorityFns | None = None
    """For an adder that is given none."""

    @abc.abstractmethod
    def make_writer(self, *, max_in_flight_items: int, rows_per_item: int) -> Writer:
        """A writer for an adder whose items each hold `rows_per_item` rows not shared before."""


class WithPriorities(Destination):
    """A replay, as an agent hands it to its adders: with the tables and priorities to write."""

    def __init__(self, replay: "Replay", priority_fns: PriorityFns | None) -> None:
        self._replay, self.default_priority_fns = replay, priority_fns

    def make_writer(self, *, max_in_flight_items: int, rows_per_item: int) -> Writer:
        return self._replay.make_writer(
            max_in_flight_items=max_in_flight_items, rows_per_item=rows_per_item
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._replay, name)


class Replay(Destination):
    """Tables that adders write to and learners sample from.

    Where a method takes `table`, leaving it out means the only table, or else the default one.
    A call that the table's limits hold back waits for `timeout` seconds, and then raises a
    TimeoutError that gives the table's counts.
    """

    holds_tables = False
    """Whether they are its own to save and restore, and not those of a server that it calls."""
    is_closed = False
    """Whether `close` has stopped its server."""

    def __init__(self, timeout: float) -> None:
        self._timeout: float = checked("timeout", timeout, Positive)

    @property
    def table_names(self) -> list[str]:
        return sorted(self._names())

    def sample(self, batch_size: int, table: str | None = None) -> Any:
        """Draws a `Sample`, or a `PaddedSample` if the length of the table's items is not fixed."""
        if type(batch_size) is not int or batch_size < 1:
            batch_size = checked("batch_size", batch_size, Count)
        return self._sample(batch_size, self._name(table), self._timeout)

    def can_sample(self, batch_size: int = 1, table: str | None = None) -> bool:
        """Whether `sample` would return without waiting."""
        return self._can_sample(checked("batch_size", batch_size, Count), self._name(table))

    @abc.abstractmethod
    def can_insert(self, num_items: int = 1, table: str | None = None) -> bool:
        """Whether that many items would enter the table without waiting."""

    @abc.abstractmethod
    def size(self, table: str | None = None) -> int:
        """The number of items held."""

    def update_priorities(
        self, keys: ArrayLike, priorities: ArrayLike, table: str | None = None
    ) -> None:
        """Sets the priority of each key. A key that has left the table is ignored."""
        self._checked_mutate(self._name(table), keys, priorities, _NO_KEYS)

    def mutate_priorities(
        self,
        table: str | None = None,
        updates: Mapping[int, float] | None = None,
        deletes: Sequence[int] | None = None,
    ) -> None:
        """Sets priorities and deletes items, with the arguments of `reverb.Client`."""
        updates = {} if updates is None else updates
        deletes = () if deletes is None else deletes
        self._checked_mutate(self._name(table), list(updates), list(updates.values()), deletes)

    def batches(
        self,
        batch_size: int,
        table: str | None = None,
        *,
        device: Any = None,
        prefetch: int = 2,
        importance_exponent: float = 0.5,
    ) -> BatchIterator:
        """An endless iterator of `Batch`, for PyTorch, JAX or NumPy.

        Args:
            device: Where the batches go, as in `to_device`.
            prefetch: How many to draw ahead of their use. The table counts those as sampled.
            importance_exponent: How far the weights undo the bias of prioritised sampling.
        """
        name = self._name(table)
        return Prefetcher(self, batch_size, name, prefetch, importance_exponent).to(device)

    def dataset(self, batch_size: int, table: str | None = None) -> Any:
        """An endless `tf.data.Dataset` of what `sample` gives. It draws nothing ahead of use."""
        require_tensorflow("A dataset", "Use `batches`, or install")
        from berus.replay.dataset import as_dataset

        name, batch_size = self._name(table), checked("batch_size", batch_size, Count)
        layout = self._known_layout(name)
        sample = functools.partial(self._sample, batch_size, name)
        return as_dataset(sample, layout, batch_size, self._timeout)

    @abc.abstractmethod
    def save(self, path: PathLike) -> None:
        """Writes every table to one file. Pass it as `restore` to a new replay to get them back."""

    def restore(self, path: PathLike) -> None:
        """Replaces the items and counts with those that `save` wrote for the same tables.

        Adders, datasets and iterators go on working. Call it between episodes.
        """
        raise UsageError("Only the replay that holds the tables can restore them.")

    def save_in_parts(self, path: Path, kept: Collection[str]) -> list[str]:
        """For checkpoints: as `save`, but large arrays may go to `berus.replay.parts` beside it.

        `kept` names the earlier parts that will be there. Returns those that the file needs.
        """
        self.save(path)
        return []

    def close(self) -> None:
        """Delivers pending items, and stops the server if this replay started one."""

    def __enter__(self: ReplayT) -> ReplayT:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abc.abstractmethod
    def _sample(self, count: int, table: str, timeout: float) -> Sample | PaddedSample: ...

    @abc.abstractmethod
    def _can_sample(self, count: int, table: str) -> bool: ...

    @abc.abstractmethod
    def _mutate(self, table: str, keys: Keys, priorities: Floats, deletes: Keys) -> None: ...

    @abc.abstractmethod
    def _item_layout(self, table: str) -> ItemLayout | None: ...

    @abc.abstractmethod
    def _names(self) -> Collection[str]: ...

    def sample_sparse(self, count: int, table: str) -> Any:
        """For the built-in learner: a sample whose sparse leaves are left as `SparseArray`s."""
        return self._sample(count, table, self._timeout)

    def sparse_share(self, table: str) -> float:
        """The size of a sparse sample over that of a plain one. The table must have an item."""
        return 1.0

    def _name(self, table: str | None) -> str:
        names = self._names()
        if table is None:
            table = next(iter(names)) if len(names) == 1 else DEFAULT_PRIORITY_TABLE
        if table not in names:
            raise unknown("table", table, names)
        return table

    def _known_layout(self, table: str) -> ItemLayout:
        layout = self._item_layout(table)
        if layout is None:
            raise ValueError(
                f"The shapes of the items in table {table!r} are unknown: it has no signature, "
                "and nothing has been written to it through this replay. Give it a signature."
            )
        return layout

    def _checked_mutate(self, table: str, keys: Any, priorities: Any, deletes: Any) -> None:
        keys, priorities = _keys(keys), np.asarray(priorities, np.float64).reshape(-1)
        if keys.shape != priorities.shape:
            raise ValueError(f"Got {len(keys)} keys but {len(priorities)} priorities.")
        if not are_plainly_nonnegative(priorities):
            check_priority(priorities.min(), table)
            check_priority(priorities.max(), table)
        self._mutate(table, keys, priorities, _keys(deletes))

    def _insert_all(self, items: Mapping[str, Sequence[Any]]) -> None:
        writer = self.make_writer(max_in_flight_items=32, rows_per_item=1)
        for table, table_items in items.items():
            for item in table_items:
                writer.write([(table, 1.0, item)])
        writer.flush()


def checked_tables(
    tables: Table | Iterable[Table],
    check: Callable[[Table, ItemLayout | None], None] = check_fits,
) -> list[Table]:
    tables = list(tables) if isinstance(tables, Iterable) else [tables]
    if not tables or not all(isinstance(table, Table) for table in tables):
        raise UsageError("A replay needs one or more berus.replay.Table.")
    names = [table.name for table in tables]
    for table in tables:
        if names.count(table.name) > 1:
            raise UsageError(f"Two tables are named {table.name!r}.")
        check(table, None if table.signature is None else ItemLayout.of(table.signature))
    return tables


def checked_prefill(
    tables: Sequence[Table], prefill: Prefill | None, restore: PathLike | None
) -> dict[str, list[Any]]:
    """The items that each table starts with."""
    items: dict[str, list[Any]] = {table.name: [] for table in tables}
    if prefill is None:
        return items
    if restore is not None:
        raise UsageError("Give prefill or restore, not both: a saved table has its prefill in it.")
    if not isinstance(prefill, Mapping):
        prefill = {tables[0].name if len(tables) == 1 else DEFAULT_PRIORITY_TABLE: prefill}
    for name, table_items in prefill.items():
        if name not in items:
            raise unknown("table", name, items)
        items[name] = list(table_items)
    for table in tables:
        if len(items[table.name]) > table.max_size:
            raise UsageError(
                f"prefill has {len(items[table.name])} items for table {table.name!r}, "
                f"but its max_size is {table.max_size}."
            )
    return items


def _keys(keys: Any) -> Keys:
    """Floats are refused: they cannot hold every key, and a rounded key would be ignored."""
    if type(keys) is np.ndarray and keys.dtype == np.uint64 and keys.ndim == 1:
        return keys
    try:
        array = np.asarray(keys, None if hasattr(keys, "dtype") else object).reshape(-1)
        if array.dtype.kind in "iu":
            return array.astype(np.uint64, copy=False)
        return np.array([operator.index(key) for key in array], np.uint64)
    except (OverflowError, TypeError, ValueError):
        raise ValueError("Keys must be the integers that sample.info.key gave.") from None
