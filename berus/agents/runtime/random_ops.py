"""Brings TensorFlow's stateful random ops, such as dropout's, under the run's seed.

XLA ignores their seeds, and draws from a generator that the whole process shares.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from berus.agents.policy import Tensor

_STATELESS: dict[str, Callable[..., Tensor]] = {
    "Multinomial": lambda seed, dtype, *x: tf.cast(
        tf.random.stateless_categorical(*x, seed, tf.int32), dtype
    ),
    # XLA has no stateless shuffle.
    "RandomShuffle": lambda seed, _, x: tf.gather(
        x, tf.argsort(tf.random.stateless_uniform(tf.shape(x)[:1], seed))
    ),
    "RandomStandardNormal": lambda seed, dtype, x: tf.random.stateless_normal(x, seed, dtype=dtype),
    "RandomUniform": lambda seed, dtype, x: tf.random.stateless_uniform(x, seed, dtype=dtype),
    "RandomUniformInt": lambda seed, dtype, shape, low, high: tf.random.stateless_uniform(
        shape, seed, low, high, dtype
    ),
    "TruncatedNormal": lambda seed, dtype, x: tf.random.stateless_truncated_normal(
        x, seed, dtype=dtype
    ),
}
"""From a seed, the op's dtype and its inputs."""


@contextlib.contextmanager
def seeded_by(next_seed: Callable[[], Tensor]) -> Iterator[None]:
    """Swaps each such op that this thread traces in the block for its stateless twin."""

    def swap(op: str, inputs: Any, _: Any, outputs: Any, op_name: Any, graph: Any) -> Any:
        if graph is None or op not in _STATELESS:
            return None
        [old] = outputs
        return [tf.ensure_shape(_STATELESS[op](next_seed(), old.dtype, *inputs), old.shape)]

    op_callbacks.add_op_callback(swap)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(swap)


class Seeds:
    """Gives a new stateless seed at each call, also within a loop of a compiled function."""

    def __init__(self, seed: Tensor) -> None:
        self._seed = seed
        self.drawn = tf.Variable(0, dtype=tf.int64, trainable=False)

    def __call__(self) -> Tensor:
        # Inverted, so that it meets none of the seeds that a loss is given.
        seed = tf.stack([tf.bitwise.invert(self._seed), self.drawn.assign_add(1)])
        return tf.cast(seed, tf.int32)  # XLA's categorical takes no other.
