"""Batches as a `tf.data.Dataset`.

tf.data calls Python from threads of its own, and joins them when an iterator goes. So a call must
be short, or dropping the iterator would wait for it. And none may be under way, or even be about
to take the GIL, once Python finalises: Python ends such a thread, and the join then never returns.
"""

import atexit
import time
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from berus.replay.items import ItemLayout
from berus.replay.samples import PaddedSample, Sample, SampleInfo

_LONGEST_CALL = 0.25
"""Seconds that one call into Python waits for a batch. A longer wait is a loop in the graph."""

with tf.init_scope(), tf.device("CPU"):
    _running = tf.Variable(True, trainable=False)
_locks: dict[Any, weakref.ReferenceType[Any]] = {}
"""Each `tf.CriticalSection`, and the dataset that holds it around every call into Python."""


@atexit.register
def _end_calls() -> None:
    _running.assign(False)
    for lock in list(_locks):
        lock.execute(lambda: tf.constant(0))


def as_dataset(
    sample: Callable[[float], Any], layout: ItemLayout, batch_size: int, timeout: float
) -> Any:
    """`sample(seconds)` returns a batch, or raises TimeoutError after waiting for that long."""
    spec = _batch_spec(layout, batch_size)
    leaves = tree.flatten(spec)
    like = with_tuples(spec)
    no_batch = [np.zeros(0, leaf.dtype.as_numpy_dtype) for leaf in leaves]
    dtypes = [tf.bool, tf.float64, *(leaf.dtype for leaf in leaves)]
    ticks = tf.data.Dataset.from_tensors(0).repeat()
    lock = _lock_for(ticks)

    def attempt(seconds_left: float) -> list[Any]:
        start = time.monotonic()
        try:
            return [False, seconds_left, *tree.flatten(sample(min(seconds_left, _LONGEST_CALL)))]
        except TimeoutError:
            seconds_left = seconds_left - (time.monotonic() - start)
            if seconds_left <= 0:
                raise
            return [True, seconds_left, *no_batch]

    def call_python(seconds_left: Any) -> Any:
        def if_running() -> Any:
            with tf.control_dependencies([tf.Assert(_running, ["The process is exiting."])]):
                return tf.numpy_function(attempt, [seconds_left], dtypes)

        return lock.execute(if_running, exclusive_resource_access=False)

    def batch(_: Any) -> Any:
        _, _, *tensors = tf.while_loop(
            lambda waiting, *_: waiting,
            lambda _, left, *__: call_python(left),
            [True, np.float64(timeout), *no_batch],
            shape_invariants=[tf.TensorShape(None)] * len(dtypes),
        )
        shaped = [tf.ensure_shape(t, leaf.shape) for t, leaf in zip(tensors, leaves, strict=True)]
        return tree.unflatten_as(like, shaped)

    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_and_batch_fusion = False
    options.experimental_optimization.map_parallelization = False
    return ticks.map(tf.autograph.experimental.do_not_convert(batch)).with_options(options)


def with_tuples(nest: Any) -> Any:
    """`nest` with a tuple in place of each list, which tf.data would take for a tensor."""
    return tree.traverse(lambda x: tuple(x) if isinstance(x, list) else x, nest, top_down=False)


def _batch_spec(layout: ItemLayout, batch_size: int) -> Sample | PaddedSample:
    dtypes = (np.uint64, np.float64, np.int64, np.float64)
    info = SampleInfo(*(tf.TensorSpec([batch_size], dtype) for dtype in dtypes))
    data = tree.map_structure(
        lambda leaf: tf.TensorSpec([batch_size, *leaf.shape], leaf.dtype), layout.spec
    )
    mask = tf.TensorSpec([batch_size, None], tf.bool)
    return PaddedSample(info, data, mask) if layout.ragged else Sample(info, data)


def _lock_for(dataset: Any) -> Any:
    # TensorFlow keeps a mutex and its thread for good, so those of dropped datasets are reused.
    lock = next((lock for lock, user in list(_locks.items()) if user() is None), None)
    if lock is None:
        with tf.device("CPU"):
            lock = tf.CriticalSection(shared_name=f"berus_dataset_{len(_locks)}")
    _locks[lock] = weakref.ref(dataset)
    return lock
