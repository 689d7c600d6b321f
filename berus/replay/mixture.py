"""Batches whose items come from several tables."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tree

from berus.errors import UsageError
from berus.layout import named_leaves
from berus.replay.items import ItemLayout


class Mixture:
    """Picks a table for each row of a batch, by weight, and draws no more than those items.

    `sample(count, table, seconds)` gives a batch from one table, or raises TimeoutError.
    """

    def __init__(
        self,
        sample: Callable[[int, str, float], Any],
        weights: Mapping[str, float],
        batch_size: int,
    ) -> None:
        self._sample = sample
        self._tables = list(weights)
        self._shares = np.array(list(weights.values())) / sum(weights.values())
        self._batch_size = batch_size
        self._rng = np.random.default_rng()
        self._lock = threading.Lock()
        self._start_batch()

    def __call__(self, seconds: float) -> Any:
        """The next batch. After a TimeoutError, the next call goes on with the same one.

        Starting anew would lose the items drawn so far, and would favour tables that are ready.
        """
        deadline = time.monotonic() + seconds
        with self._lock:
            for table, count in zip(self._tables, self._counts, strict=True):
                if count and table not in self._parts:
                    self._parts[table] = self._sample(count, table, deadline - time.monotonic())
            parts = list(self._parts.values())
            self._start_batch()
            rows = self._rng.permutation(self._batch_size)
        columns = zip(*map(tree.flatten, parts), strict=True)
        return tree.unflatten_as(parts[0], [_joined(column, rows) for column in columns])

    def _start_batch(self) -> None:
        self._counts: list[int] = self._rng.multinomial(self._batch_size, self._shares).tolist()
        self._parts: dict[str, Any] = {}


def common_layout(layouts: Mapping[str, ItemLayout]) -> ItemLayout:
    """The layout that all these tables have."""
    (first, layout), *others = layouts.items()
    for other, other_layout in others:
        left, right = _fields(layout), _fields(other_layout)
        for path in [*left, *right]:
            if left.get(path) != right.get(path):
                raise UsageError(
                    f"Tables can be mixed only if their items are alike, but {path} is "
                    f"{left.get(path, 'missing')} in {first!r} and {right.get(path, 'missing')} "
                    f"in {other!r}."
                )
        if list(left) != list(right):
            raise UsageError(f"{first!r} and {other!r} have their items' fields in another order.")
    return layout


def _fields(layout: ItemLayout) -> dict[str, str]:
    leaves = named_leaves(layout.spec, "item")
    return {path: f"{leaf.dtype} of shape {leaf.shape}" for path, leaf in leaves}


def _joined(arrays: Sequence[Any], rows: Any) -> Any:
    """Deals the arrays' rows out to `rows`, padded with zeros to the longest."""
    shape = map(max, zip(*(array.shape[1:] for array in arrays), strict=True))
    batch = np.zeros((len(rows), *shape), arrays[0].dtype)
    for array in arrays:
        batch[(rows[: len(array)], *map(slice, array.shape[1:]))] = array
        rows = rows[len(array) :]
    return batch
