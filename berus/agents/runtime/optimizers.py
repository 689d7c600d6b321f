"""One step of a Sonnet optimiser."""

from collections.abc import Sequence
from typing import Any

import sonnet as snt
import tensorflow as tf

from berus.agents.policy import Tensor


def optimizer_step(optimizer: Any, gradients: Sequence[Tensor], variables: Sequence[Any]) -> None:
    """Does what `optimizer.apply` does. The optimiser's own variables must exist already."""
    if type(optimizer) is snt.optimizers.Adam and all(v.dtype == tf.float32 for v in variables):
        _adam(optimizer, gradients, variables)
    else:
        optimizer.apply(list(gradients), list(variables))


def norm(tensors: Sequence[Tensor]) -> Tensor:
    """Of all their numbers together. XLA vectorises a product, but sums one number at a time."""
    rows = [tf.reshape(tf.cast(tensor, tf.float32), [1, -1]) for tensor in tensors]
    return tf.sqrt(sum((tf.matmul(row, tf.transpose(row))[0, 0] for row in rows), tf.zeros([])))


def _adam(adam: Any, gradients: Sequence[Tensor], variables: Sequence[Any]) -> None:
    """Both bias corrections are folded into the rate and epsilon, which leaves one division."""
    options = adam.learning_rate, adam.beta1, adam.beta2, adam.epsilon, adam.step.assign_add(1)
    rate, beta1, beta2, epsilon, step = (tf.cast(option, tf.float32) for option in options)
    correction = tf.sqrt(1 - beta2**step)
    rate, epsilon = rate * correction / (1 - beta1**step), epsilon * correction
    for gradient, *state in zip(gradients, variables, adam.m, adam.v, strict=True):
        shape = _quickest_shape(gradient.shape)
        g, weights, mean, square = (tf.reshape(x, shape) for x in (gradient, *state))
        mean = beta1 * mean + (1 - beta1) * g
        square = beta2 * square + (1 - beta2) * g * g
        weights -= rate * mean / (tf.sqrt(square) + epsilon)
        for variable, value in zip(state, (weights, mean, square), strict=True):
            variable.assign(tf.reshape(value, variable.shape))


def _quickest_shape(shape: Any) -> Any:
    """XLA's loops on a CPU are up to three times as fast if flat, unless rows are 16, 32, 64..."""
    width = shape[-1] if len(shape) else 1
    return shape if width >= 16 and width.bit_count() == 1 else [-1]
