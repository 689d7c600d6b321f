"""Ways to pick an action from a network's output, for use inside `act`."""

import tensorflow as tf

from berus.agents._definition import Noise, Tensor


def epsilon_greedy(q: Tensor, epsilon: Tensor, noise: Noise) -> Tensor:
    """A best action of each row of `q`, [B, A], or any with probability `epsilon`.

    Ties are broken at random.
    """
    explore = noise.uniform([q.shape[0], 1]) < epsilon
    eligible = explore | (q == tf.reduce_max(q, axis=1, keepdims=True))
    return tf.argmax(tf.where(eligible, noise.uniform(q.shape), -1.0), axis=1)


def linear_schedule(steps: Tensor, start: float, end: float, duration: int) -> Tensor:
    """Goes from `start` to `end` in `duration` steps, and stays there."""
    if duration == 0:
        return end
    return start + (end - start) * tf.minimum(steps / duration, 1.0)
