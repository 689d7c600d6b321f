"""Action selection for use inside `act`: legal-action masks, epsilon-greedy and schedules."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from berus.agents.policy import Noise, Situation, Tensor
from berus.losses import mask_illegal
from berus.masks import legal_field
from berus.types import NestedTensor

__all__ = [
    "SeededNoise",
    "epsilon_greedy",
    "epsilon_ladder",
    "legal_actions",
    "linear_schedule",
    "uniform_warm_up",
]


class SeededNoise:
    """`Noise` for use in a loss or an update. Each call derives a new stateless seed.

    Args:
        seed: The seed that the loss or the update was given.
    """

    def __init__(self, seed: Tensor) -> None:
        self._seed = seed

    def uniform(self, shape: Sequence[int]) -> Tensor:
        """Samples from [0, 1)."""
        return tf.random.stateless_uniform(shape, self._next_seed())

    def normal(self, shape: Sequence[int]) -> Tensor:
        """Samples from the standard normal distribution."""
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
    """A greedy action or, with probability `epsilon`, a uniformly random one.

    Args:
        q: Action values, [B, A]. Ties are broken at random.
        epsilon: One probability, or one for each row, [B, 1].
        noise: The source of randomness, such as `situation.noise`.
        legal: The actions that may be chosen, [B, A], as `legal_actions` gives them.

    Returns:
        The index of each row's action, [B].
    """
    q = mask_illegal(q, legal)
    explore = noise.uniform([q.shape[0], 1]) < epsilon
    eligible = explore | (q == tf.reduce_max(q, axis=1, keepdims=True))
    if legal is not None:
        eligible &= legal
    return tf.argmax(tf.where(eligible, noise.uniform(q.shape), -1.0), axis=1)


def epsilon_ladder(place: Any, highest: float, steepness: float) -> Any:
    """Ape-X's epsilon for each environment: `highest ** (1 + steepness * place)`.

    Args:
        place: `Situation.place`, which spreads the environments of all actors from 0 to 1.
        highest: The epsilon at place 0.
        steepness: The exponent alpha of Horgan et al. 2018.

    Returns:
        A NumPy array of [B, 1], or of [1, 1] if `place` is one number.
    """
    return np.reshape(highest ** (1 + steepness * np.asarray(place)), [-1, 1]).astype(np.float32)


def linear_schedule(steps: Tensor, start: float, end: float, duration: int) -> Tensor:
    """Goes from `start` to `end` in `duration` steps, and stays there."""
    if duration == 0:
        return end
    return start + (end - start) * tf.minimum(steps / duration, 1.0)


def uniform_warm_up(action: Tensor, situation: Situation, duration: int) -> Tensor:
    """Uniform samples from [-1, 1] in the first `duration` steps of training, and then `action`."""
    uniform = 2 * situation.noise.uniform(action.shape) - 1
    return tf.where(situation.steps < duration, uniform, action)
