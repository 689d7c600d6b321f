"""Steps a builder's `Learner`: it brings the batches, and takes back losses and priorities."""

import collections
import contextlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import tree

from berus.agents.definition import Loss
from berus.agents.runtime.buffers import Batches, Buffer, ReplayBuffer
from berus.agents.runtime.messages import Progress
from berus.core import Learner
from berus.errors import UsageError
from berus.finite import diverged
from berus.layout import unpacker
from berus.replay import Batch, BatchIterator, SampleInfo
from berus.tensors import as_array, unstack_on_device

_Group = tuple[Batches, list[Batch]]
"""Some batches as they were sampled, and on the device."""


class Feed(BatchIterator):
    """The iterator that a builder's learner is given. It has one batch during each `step`."""

    def __init__(self) -> None:
        self.batch: Batch | None = None

    def ready(self) -> bool:
        return self.batch is not None

    def __next__(self) -> Batch:
        batch, self.batch = self.batch, None
        if batch is None:
            raise UsageError(
                "A learner takes next(batches) once in each step(), and nowhere else. For more "
                "updates, raise updates_per_step; for more items, batch_size."
            )
        return batch


class BuiltLearner:
    """The batches of `fused_updates` steps are sampled and sent to the device together."""

    def __init__(
        self,
        learner: Learner,
        feed: Feed,
        context: Callable[[], contextlib.AbstractContextManager[Any]],
        after_first_call: Callable[[], object],
    ) -> None:
        """The learner's code runs within `context()`."""
        self._learner, self._feed, self._context = learner, feed, context
        self._after_first_call: Callable[[], object] | None = after_first_call
        self._name = f"{type(learner).__name__}.step"
        self._prefetch: Callable[[Buffer], Future[_Group | None]] | None = None
        self._next_group: Future[_Group | None] | None = None
        self._waited = self._worked = 0.0
        self.updates_done = 0

    def prefetch_if(self, can_sample: Callable[[], bool]) -> None:
        """Has a thread fetch the next batches during the steps. No seed then fixes them."""

        def fetch(buffer: Buffer) -> _Group | None:
            return self._fetch(buffer) if can_sample() else None

        thread = ThreadPoolExecutor(1)
        self._prefetch = lambda buffer: thread.submit(fetch, buffer)

    def has_prefetched(self) -> bool:
        """It waits for a fetch that is under way."""
        began = time.perf_counter()
        has_group = self._next_group is not None and self._next_group.result() is not None
        self._waited += (seconds := time.perf_counter() - began)
        self._worked += seconds
        return has_group

    def learn_from(self, buffer: Buffer) -> Progress:
        began = time.perf_counter()
        sampled, batches = (self._next_group and self._next_group.result()) or self._fetch(buffer)
        self._waited += time.perf_counter() - began
        self._next_group = self._prefetch(buffer) if self._prefetch else None
        with self._context():
            losses = list(map(self._step, batches))
        metrics = self._means([loss for loss in losses if loss is not None])
        if isinstance(buffer, ReplayBuffer) and buffer.is_prioritized:
            buffer.reprioritize(sampled, self._priorities(losses, sampled.weights.shape[1:]))
        if self._after_first_call is not None:
            self._after_first_call()
            self._after_first_call = None
        self._worked += time.perf_counter() - began
        return Progress({**metrics, "batch_wait_share": self._waited / self._worked}, None)

    def save(self) -> dict[str, Any]:
        return {"updates": self.updates_done}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.updates_done = state["updates"]

    def _fetch(self, buffer: Buffer) -> _Group:
        sampled, device = buffer.sample(), self._feed.device
        leaves, weights, info = sampled
        count = len(leaves[0])
        if weights is None:  # In a rollout, each leaf has the axes [T, N].
            weights = np.ones(leaves[0].shape[: 3 if info is None else 2], np.float32)
        rows = unstack_on_device([*leaves, weights], device)
        infos: Any = [None] * count
        if info is not None:
            infos = map(SampleInfo._make, zip(*(x.reshape(count, -1) for x in info), strict=True))
        unpack = unpacker(buffer.signature)
        pairs = zip(infos, rows, strict=True)
        return sampled, [Batch(own, unpack(row[:-1]), row[-1]) for own, row in pairs]

    def _step(self, batch: Batch) -> Loss | None:
        self._feed.batch = batch
        loss: Any = self._learner.step()
        if self._feed.ready():
            raise UsageError(f"{self._name} must take one batch, with next(batches).")
        if not isinstance(loss, Loss | None):
            raise UsageError(
                f"{self._name} returned a {type(loss).__name__}; expected None or a "
                "berus.agents.Loss(value, priorities, metrics)."
            )
        self.updates_done += 1
        return loss

    def _means(self, losses: Sequence[Loss]) -> dict[str, float]:
        """Only here does the host wait for the device."""
        values: dict[tuple[Any, ...], list[Any]] = collections.defaultdict(list)
        for loss in losses:
            for path, leaf in tree.flatten_with_path({"loss": loss.value, **loss.metrics}):
                if leaf is not None:
                    values[path].append(as_array(leaf).ravel())
        for path, arrays in values.items():
            if any(array.dtype.kind not in "biuf" for array in arrays):
                raise UsageError(f"The metric {path[0]!r} of {self._name} must be numbers.")
        means = {
            "/".join(map(str, path)): float(np.concatenate(arrays).mean(dtype=float))
            for path, arrays in values.items()
        }
        for name, mean in means.items():
            if name.partition("/")[0] == "loss" and not math.isfinite(mean):
                raise diverged("The loss", mean, self.updates_done)
        return means

    def _priorities(self, losses: Sequence[Loss | None], shape: tuple[int, ...]) -> Any:
        rows = []
        for loss in losses:
            if loss is None or loss.priorities is None:
                raise UsageError(
                    f"Replay is prioritised, so {self._name} must return "
                    "berus.agents.Loss(value, priorities), with a priority for each item."
                )
            rows.append(row := as_array(loss.priorities))
            if row.shape != shape:
                raise UsageError(
                    f"{self._name} returned priorities of shape {row.shape}; expected {shape}."
                )
        priorities = np.stack(rows)
        if not np.isfinite(priorities).all():
            raise diverged("A priority", priorities[~np.isfinite(priorities)][0], self.updates_done)
        if priorities.min() < 0:
            raise UsageError(
                f"{self._name} returned the priority {priorities.min():g}. Return the absolute "
                "value of each error."
            )
        return priorities
