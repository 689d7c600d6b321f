"""Draws exactly the batch that was asked for from a Reverb table, and nothing ahead of it."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import reverb
import tensorflow as tf
import tree

from berus.layout import array_specs
from berus.replay.items import ItemLayout
from berus.replay.reverb.connection import Connection
from berus.replay.samples import PaddedSample, Sample, SampleInfo

_INFO = len(SampleInfo._fields)
_PIECE = 32
"""Each item is many small allocations. Joined this many at a time, they stay in the cache."""

Flat = list[Any]
"""The arrays of `SampleInfo`, then those of the data: for one item, or for a batch."""


class Sampler:
    def __init__(self, connection: Connection, table: str, layout: ItemLayout) -> None:
        self._connection = connection
        self._table = table
        self._layout = layout
        self._packing = packing = connection.packings.get(table)
        self._leaves = tree.flatten(array_specs(packing.signature) if packing else layout.spec)
        self._datasets: dict[int, Any] = {}
        self._lock = threading.Lock()
        self.held: list[Flat] = []
        """Items drawn for a batch that came up short. They open the next batch."""

    def attempt(self, count: int) -> Sample | PaddedSample | None:
        """A batch, or None if the table ran short, as it may when others sample it too."""
        with self._lock:
            missing = count - len(self.held)
            if missing > 0 and self._layout.ragged:
                self.held += self._connection.call(lambda: self._draw_items(missing))
            elif missing > 0:
                batch = self._connection.call(lambda: self._draw_batch(missing))
                if batch and len(batch[0]) == count:
                    return self._assemble(batch)
                self.held += [list(item) for item in zip(*batch, strict=True)]
            if len(self.held) < count:
                return None
            items, self.held = self.held[:count], self.held[count:]
        sample = self._assemble([_stack(leaves) for leaves in zip(*items, strict=True)])
        if not self._layout.ragged:
            return sample
        ragged = _INFO + [None in leaf.shape for leaf in self._leaves].index(True)
        lengths = np.array([len(item[ragged]) for item in items])
        return PaddedSample(*sample, mask=np.arange(lengths.max()) < lengths[:, None])

    def _assemble(self, batch: Flat) -> Sample:
        leaves = self._packing.unpack(batch[_INFO]) if self._packing else batch[_INFO:]
        return Sample(SampleInfo(*batch[:_INFO]), self._layout.unpack(leaves))

    def _draw_items(self, count: int) -> list[Flat]:
        return [_flat(sample) for sample in self._dataset(count)]

    def _draw_batch(self, count: int) -> Flat:
        try:
            return _flat(self._dataset(count).get_single_element())
        except tf.errors.InvalidArgumentError as error:
            if "empty" not in error.message:
                raise ValueError(
                    f"The items in table {self._table!r} do not all fit {self._layout.spec}."
                ) from error
            return []

    def _dataset(self, count: int) -> Any:
        if count not in self._datasets:
            dataset = reverb.TrajectoryDataset(
                self._connection.address,
                self._table,
                dtypes=tuple(tf.as_dtype(leaf.dtype) for leaf in self._leaves),
                shapes=tuple(tf.TensorShape(leaf.shape) for leaf in self._leaves),
                max_in_flight_samples_per_worker=min(count, (16 if self._packing else 2) * _PIECE),
                num_workers_per_iterator=1,
                rate_limiter_timeout_ms=200,
                max_samples=count,
            )
            options = tf.data.Options()
            options.autotune.enabled = False  # It would start a thread for every batch.
            if not self._layout.ragged:
                pieces = count >= 8 * _PIECE
                dataset = dataset.batch(_PIECE).rebatch(count) if pieces else dataset.batch(count)
            self._datasets[count] = dataset.with_options(options)
        return self._datasets[count]


def _flat(sample: Any) -> Flat:
    return [tensor.numpy() for tensor in (*sample.info[:_INFO], *sample.data)]


def _stack(arrays: Sequence[Any]) -> Any:
    """Stacks arrays, padding their first axes with zeros to the longest."""
    if not np.ndim(arrays[0]):
        return np.stack(arrays)
    longest = max(arrays, key=len)
    batch = np.zeros((len(arrays), *longest.shape), longest.dtype)
    for row, array in zip(batch, arrays, strict=True):
        row[: len(array)] = array
    return batch
