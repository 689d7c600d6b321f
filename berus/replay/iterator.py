"""Batches as PyTorch, JAX or NumPy wants them, with no TensorFlow."""

import abc
import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from berus.config import Count, Fraction, Natural, checked
from berus.replay.samples import Batch
from berus.tensors import framework_of, to_device


class BatchIterator(Iterator[Batch]):
    """An endless iterator of `Batch`.

    Attributes:
        device: Where the batches are, as in `to_device`.
        replay: Where they come from, as for `update_priorities` or for another table's items.
    """

    device: Any = None
    replay: Any = None

    def to(self, device: Any) -> "BatchIterator":
        """Sets the `device`, and returns itself. Call it before the first `next`."""
        framework_of(device)
        self.device = device
        return self

    @abc.abstractmethod
    def ready(self) -> bool:
        """Whether `next` would return without waiting for the table."""


class Prefetcher(BatchIterator):
    """What `Replay.batches` makes.

    It has no thread. Each `next` also draws the following batches, if the table has them, and
    starts their copies to the device. An accelerator works in the background, so that overlaps
    with the update, and a seed still fixes every batch.
    """

    def __init__(
        self, replay: Any, batch_size: int, table: str, prefetch: int, importance_exponent: float
    ) -> None:
        self.replay, self._request = replay, (checked("batch_size", batch_size, Count), table)
        self._prefetch: int = checked("prefetch", prefetch, Natural)
        self._exponent: float = checked("importance_exponent", importance_exponent, Fraction)
        self._ahead: collections.deque[Batch] = collections.deque()

    def ready(self) -> bool:
        return bool(self._ahead or self.replay.can_sample(*self._request))

    def __next__(self) -> Batch:
        if not self._ahead:
            self._draw()
        while len(self._ahead) <= self._prefetch and self.replay.can_sample(*self._request):
            self._draw()
        return self._ahead.popleft()

    def _draw(self) -> None:
        info, data, *mask = self.replay.sample(*self._request)
        weights = importance_weights(info.probability, self._exponent)
        self._ahead.append(Batch(info, *to_device((data, weights, *mask), self.device)))


def importance_weights(probabilities: Any, exponent: float) -> Any:
    """`(N * P) ** -exponent`, over the largest in its batch. N cancels."""
    return ((probabilities.min(-1, keepdims=True) / probabilities) ** exponent).astype(np.float32)
