"""Ways to pick an action from a network's output, for use inside `act`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from berus.agents.policy import Noise, Tensor
from berus.losses import mask_illegal
from berus.multi_agent import legal_field
from berus.types import NestedTensor

__all__ = ["SeededNoise", "epsilon_greedy", "epsilon_ladder", "legal_actions", "linear_schedule"]


class SeededNoise:
    """`Noise` for compiled learning code, from the seed that a loss is given."""

    def __init__(self, seed: Tensor) -> None:
        self._seed = seed

    def uniform(self, shape: Sequence[int]) -> Tensor:
        return tf.random.stateless_uniform(shape, self._next_seed())

    def normal(self, shape: Sequence[int]) -> Tensor:
        return tf.random.stateless_normal(shape, self._next_seed())

    def _next_seed(self) -> Tensor:
        self._seed += tf.constant([1_000_003, 0], self._seed.dtype)
        return self._seed


def legal_actions(observation: NestedTensor) -> Tensor:
    """The observation's field `legal_actions` as booleans, or None if it has no such field.

    A row with no legal action, as at the end of a game, counts as having all.
    """
    if (legal := legal_field(observation)) is None:
        return None
    legal = tf.cast(legal, tf.bool)
    return legal | ~tf.reduce_any(legal, axis=-1, keepdims=True)


def epsilon_greedy(q: Tensor, epsilon: Tensor, noise: Noise, legal: Tensor = None) -> Tensor:
    """A best action of each row of `q`, [B, A], or any with probability `epsilon`.

    Ties are broken at random. With `legal`, [B, A], only those actions are chosen.
    """
    q = mask_illegal(q, legal)
    explore = noise.uniform([q.shape[0], 1]) < epsilon
    eligible = explore | (q == tf.reduce_max(q, axis=1, keepdims=True))
    if legal is not None:
        eligible &= legal
    return tf.argmax(tf.where(eligible, noise.uniform(q.shape), -1.0), axis=1)


def epsilon_ladder(place: Any, highest: float, steepness: float) -> Any:
    """`highest ** (1 + steepness * place)` (Horgan et al. 2018), as [B, 1] or [1, 1]."""
    return np.reshape(highest ** (1 + steepness * np.asarray(place)), [-1, 1]).astype(np.float32)


def linear_schedule(steps: Tensor, start: float, end: float, duration: int) -> Tensor:
    """Goes from `start` to `end` in `duration` steps, and stays there."""
    if duration == 0:
        return end
    return start + (end - start) * tf.minimum(steps / duration, 1.0)
