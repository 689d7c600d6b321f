"""A memory that needs no backpropagation through time."""

import sonnet as snt
import tensorflow as tf


class FadingMemory(snt.Module):
    """Exponentially decaying sums of past inputs. Nothing in it is trained.

    Args:
        inputs: The size of an input.
        max_size: A larger input is reduced to this size by a fixed random projection.
        decay: The sums are multiplied by this at each step.
    """

    def __init__(self, inputs: int, max_size: int, decay: float) -> None:
        super().__init__()
        self.size, self._decay = min(inputs, max_size), decay
        self._projection = None
        if inputs > max_size:
            values = tf.random.normal([inputs, max_size])
            self._projection = tf.Variable(values, trainable=False, name="projection")

    def __call__(self, memory: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        """From [B, size] and [B, inputs], the memory one step later."""
        if self._projection is not None:
            inputs = inputs @ self._projection
        return self._decay * memory + inputs
