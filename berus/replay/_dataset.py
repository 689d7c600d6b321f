"""Batches as a `tf.data.Dataset`."""

import atexit
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from berus.replay._base import PaddedSample, Sample, SampleInfo, exiting
from berus.replay._items import ItemLayout

_drawing: set[int] = set()
"""The threads of tf.data that are inside a draw."""


@atexit.register
def _end_draws() -> None:
    """A prefetching thread that is still in Python would hang the exit, or abort it."""
    exiting.set()
    while _drawing:
        time.sleep(0.1)


def as_dataset(draw: Callable[[], Any], layout: ItemLayout, batch_size: int) -> Any:
    dtypes = (np.uint64, np.float64, np.int64, np.float64)
    info = SampleInfo(*(tf.TensorSpec([batch_size], dtype) for dtype in dtypes))
    data = tree.map_structure(
        lambda leaf: tf.TensorSpec([batch_size, *leaf.shape], leaf.dtype), layout.spec
    )
    mask = tf.TensorSpec([batch_size, None], tf.bool)
    spec = PaddedSample(info, data, mask) if layout.ragged else Sample(info, data)

    leaves = tree.flatten(spec)
    # tf.data takes a list for a tensor, so lists inside an item become tuples.
    like = tree.traverse(lambda x: tuple(x) if isinstance(x, list) else x, spec, top_down=False)

    def flat_batch() -> Any:
        _drawing.add(thread := threading.get_ident())
        try:
            if exiting.is_set():
                raise StopIteration
            return tree.flatten(draw())
        finally:
            _drawing.discard(thread)

    def batch(_: Any) -> Any:
        tensors = tf.numpy_function(flat_batch, [], [leaf.dtype for leaf in leaves])
        shaped = [tf.ensure_shape(t, leaf.shape) for t, leaf in zip(tensors, leaves, strict=True)]
        return tree.unflatten_as(like, shaped)

    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    ticks = tf.data.Dataset.from_tensors(0).repeat()
    return ticks.map(tf.autograph.experimental.do_not_convert(batch)).with_options(options)
