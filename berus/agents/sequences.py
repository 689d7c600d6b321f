"""Reading a `Rollout` inside a loss."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tree

from berus.adders import RowKind
from berus.agents.experience import Rollout
from berus.agents.policy import Tensor
from berus.losses import next_row
from berus.types import MaskedStep, NestedTensor

__all__ = [
    "as_rollout",
    "continues",
    "merge_time",
    "over_time",
    "shuffled_minibatches",
    "time_first",
]


def continues(rollout: Rollout) -> Tensor:
    """[T, N]: whether the next row is a real step of the same episode."""
    return ~rollout.last & next_row(rollout.mask & ~rollout.first)


def merge_time(nest: NestedTensor) -> NestedTensor:
    """From [T, N, ...] to [T * N, ...]."""
    return tree.map_structure(
        lambda x: tf.reshape(x, [x.shape[0] * x.shape[1], *x.shape[2:]]), nest
    )


def over_time(function: Callable[..., Any], *inputs: NestedTensor) -> NestedTensor:
    """Calls a function of batches, [B, ...], once on all the rows of [T, N, ...]."""
    leading = tree.flatten(inputs)[0].shape[:2]
    outputs = function(*merge_time(inputs))
    return tree.map_structure(lambda x: tf.reshape(x, [*leading, *x.shape[1:]]), outputs)


def time_first(nest: NestedTensor) -> NestedTensor:
    """From [B, T, ...] to [T, B, ...]."""
    return tree.map_structure(lambda x: tf.experimental.numpy.swapaxes(x, 0, 1), nest)


def as_rollout(sequences: MaskedStep) -> Rollout:
    """The T - 1 steps in each of a batch of sequences, [B, T, ...]."""
    rows = time_first(sequences)
    now = tree.map_structure(lambda x: x[:-1], rows)
    return Rollout(
        observation=now.observation,
        action=now.action,
        reward=now.reward,
        discount=now.discount,
        next_observation=tree.map_structure(lambda x: x[1:], rows.observation),
        first=now.start_of_episode,
        last=rows.mask[1:] == int(RowKind.FINAL),
        extras=now.extras,
        mask=now.mask == int(RowKind.TRANSITION),
    )


def shuffled_minibatches(
    steps: NestedTensor, length: int, count: int, epochs: int, seed: Tensor
) -> NestedTensor:
    """Cuts [T, N, ...] into runs of `length` rows, and deals them into `count` minibatches.

    It deals anew for each epoch, giving [epochs * count, length, runs, ...]. Where the sizes do
    not divide, it pads with zeros, which a mask among the leaves reads as False.
    """
    rows, columns = tree.flatten(steps)[0].shape[:2]
    length = min(length, rows)
    pieces = -(-rows // length)
    count = min(count, pieces * columns)
    size = -(-pieces * columns // count)
    order = tf.argsort(tf.random.stateless_uniform([epochs, count * size], seed))
    order = tf.reshape(order, [epochs * count, 1, size])
    row = order // columns * length + tf.range(length)[:, None]
    places = tf.where(row < rows, row * columns + order % columns, rows * columns)

    def dealt(x: Tensor) -> Tensor:
        return tf.gather(tf.concat([x, tf.zeros_like(x[:1])], axis=0), places)

    return tree.map_structure(dealt, merge_time(steps))
