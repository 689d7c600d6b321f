"""Batches as a `tf.data.Dataset`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from berus.replay._base import PaddedSample, Sample, SampleInfo
from berus.replay._items import ItemLayout


def as_dataset(draw: Callable[[], Any], layout: ItemLayout, batch_size: int) -> Any:
    dtypes = (np.uint64, np.float64, np.int64, np.float64)
    info = SampleInfo(*(tf.TensorSpec([batch_size], dtype) for dtype in dtypes))
    data = tree.map_structure(
        lambda leaf: tf.TensorSpec([batch_size, *leaf.shape], leaf.dtype), layout.spec
    )
    mask = tf.TensorSpec([batch_size, None], tf.bool)
    spec = PaddedSample(info, data, mask) if layout.ragged else Sample(info, data)

    def flat_batches() -> Iterator[tuple[Any, ...]]:
        # Unlike a generator, this goes on after a draw has raised.
        return iter(lambda: tuple(tree.flatten(draw())), None)

    flat = tf.data.Dataset.from_generator(flat_batches, output_signature=tuple(tree.flatten(spec)))
    # tf.data takes a list for a tensor, so lists inside an item become tuples.
    like = tree.traverse(lambda x: tuple(x) if isinstance(x, list) else x, spec, top_down=False)
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    rebuild = tf.autograph.experimental.do_not_convert(
        lambda *leaves: tree.unflatten_as(like, leaves)
    )
    return flat.map(rebuild).with_options(options)
