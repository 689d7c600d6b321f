"""A memory that needs no backpropagation through time."""

import sonnet as snt
import tensorflow as tf


class FadingMemory(snt.Module):
    """Decaying sums of past inputs, or of a fixed random projection if there are too many."""

    def __init__(self, inputs: int, most: int, decay: float) -> None:
        super().__init__()
        self.size, self._decay = min(inputs, most), decay
        self._projection = None
        if inputs > most:
            values = tf.random.normal([inputs, most])
            self._projection = tf.Variable(values, trainable=False, name="projection")

    def __call__(self, memory: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        """From [B, size] and [B, inputs], the memory one step later."""
        if self._projection is not None:
            inputs = inputs @ self._projection
        return self._decay * memory + inputs
