"""The two names of `acme.datasets`. TensorFlow is imported only when a dataset is made."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tree

from berus.config import Count, NonNegative, checked
from berus.errors import UsageError
from berus.replay.backends import connect
from berus.replay.mixture import Mixture, common_layout
from berus.replay.table import DEFAULT_PRIORITY_TABLE
from berus.types import NestedArray, NestedTensor


def make_reverb_dataset(
    server_address: str,
    batch_size: int | None = None,
    prefetch_size: int | None = None,
    table: str | Mapping[str, float] = DEFAULT_PRIORITY_TABLE,
    num_parallel_calls: int | None = None,
    max_in_flight_samples_per_worker: int | None = None,
    postprocess: Callable[[Any], Any] | None = None,
) -> Any:
    """An endless `tf.data.Dataset` of samples from a Reverb server.

    Args:
        server_address: Such as "localhost:8000".
        batch_size: Without one, the dataset gives single items.
        prefetch_size: How many batches to draw ahead of use. By default, none.
        table: A name, or weights by name. Each item then comes from a table that is picked with a
            probability in proportion to its weight, and its `info` is that table's.
        num_parallel_calls: Has no effect: a batch is drawn in one call for each table.
        max_in_flight_samples_per_worker: Has no effect.
        postprocess: Changes each single sample before it is batched, as in `Dataset.map`.
    """
    del num_parallel_calls, max_in_flight_samples_per_worker
    size: int = checked("batch_size", batch_size, Count | None) or 1
    if postprocess is not None and not callable(postprocess):
        raise UsageError(f"postprocess is {postprocess!r}, but it must be a function of a sample.")
    if isinstance(table, str):
        dataset = connect(server_address).dataset(size, table)
    else:
        dataset = _mixed_dataset(server_address, _positive_weights(table), size)
    if batch_size is None or postprocess is not None:
        dataset = dataset.unbatch()
    if postprocess is not None:
        dataset = dataset.map(postprocess)
        if batch_size is not None:
            dataset = dataset.batch(size, drop_remainder=True)
    return dataset.prefetch(prefetch_size) if prefetch_size else dataset


def _positive_weights(table: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(table, Mapping):
        raise UsageError(
            f"table is {table!r}, but it must be a name, or a dict of weights by name."
        )
    weights = {
        name: checked(f"The weight of table {name!r}", weight, NonNegative)
        for name, weight in table.items()
    }
    if not any(weights.values()):
        raise UsageError(f"table is {table!r}, but at least one weight must be above 0.")
    return {name: weight for name, weight in weights.items() if weight}


def _mixed_dataset(server_address: str, weights: Mapping[str, float], batch_size: int) -> Any:
    replay = connect(server_address)
    from berus.replay.dataset import as_dataset

    layout = common_layout({name: replay._known_layout(name) for name in weights})
    mixture = Mixture(replay._sample, weights, batch_size)
    return as_dataset(mixture, layout, batch_size, replay._timeout)


class NumpyIterator(Iterator[NestedArray]):
    """Goes through a `tf.data.Dataset`, giving read-only NumPy views of its tensors."""

    def __init__(self, dataset: Iterable[NestedTensor]) -> None:
        self._elements = iter(dataset)

    def __next__(self) -> NestedArray:
        return tree.map_structure(np.asarray, next(self._elements))

    def next(self) -> NestedArray:
        """The same as `next(iterator)`."""
        return next(self)
