"""Ways to pick an action from a network's output, for use inside `act`."""

from collections.abc import Mapping

import tensorflow as tf

from berus._errors import UsageError
from berus.agents._definition import Noise, Tensor
from berus.types import NestedTensor

_FORBIDDEN = -1e30
"""Finite, so that a probability of 0 times it is 0."""


def legal_actions(observation: NestedTensor) -> Tensor:
    """The observation's field `legal_actions` as booleans, or None if it has no such field.

    A row with no legal action, as at the end of a game, counts as having all.
    """
    if isinstance(observation, Mapping):
        legal = observation.get("legal_actions")
    else:
        legal = getattr(observation, "legal_actions", None)
    if legal is None:
        return None
    legal = tf.cast(legal, tf.bool)
    return legal | ~tf.reduce_any(legal, axis=-1, keepdims=True)


def only_legal(scores: Tensor, legal: Tensor) -> Tensor:
    """Values or logits, [..., A], under which no maximum or sample is an illegal action."""
    if legal is None:
        return scores
    if legal.shape[-1] != scores.shape[-1]:
        raise UsageError(
            f"The observation's legal_actions has {legal.shape[-1]} entries, but there are "
            f"{scores.shape[-1]} actions."
        )
    return tf.where(legal, scores, _FORBIDDEN)


def epsilon_greedy(q: Tensor, epsilon: Tensor, noise: Noise, legal: Tensor = None) -> Tensor:
    """A best action of each row of `q`, [B, A], or any with probability `epsilon`.

    Ties are broken at random. With `legal`, [B, A], only those actions are chosen.
    """
    q = only_legal(q, legal)
    explore = noise.uniform([q.shape[0], 1]) < epsilon
    eligible = explore | (q == tf.reduce_max(q, axis=1, keepdims=True))
    if legal is not None:
        eligible &= legal
    return tf.argmax(tf.where(eligible, noise.uniform(q.shape), -1.0), axis=1)


def linear_schedule(steps: Tensor, start: float, end: float, duration: int) -> Tensor:
    """Goes from `start` to `end` in `duration` steps, and stays there."""
    if duration == 0:
        return end
    return start + (end - start) * tf.minimum(steps / duration, 1.0)
