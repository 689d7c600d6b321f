"""Helpers for losses on rollouts and replayed sequences.

A `Rollout` has time first: [T, N, ...]. A batch of sequences from replay is a `MaskedStep` with
time second, [B, T, ...], in which each episode's final observation has a row of its own.
"""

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
    "fill_final_rows",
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
    """From sequences of T rows, [B, T, ...], to the steps between the rows, [T - 1, B, ...].

    Its `mask` is False for padding, and for the row of a final observation, which starts no step.
    """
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


def fill_final_rows(stored: Tensor, outcome: Tensor, mask: Tensor) -> Tensor:
    """Completes extras that hold something of the previous step, such as its reward.

    No action is taken on a final observation, so no extras are stored in its row. A recurrent
    network still needs them there, to value the end of an episode that was cut by a time limit.

    Args:
        stored: The extras, [T, B].
        outcome: What each row passes on to the extras of the next, [T, B].
        mask: The `MaskedStep.mask` of the rows, [T, B].
    """
    previous = tf.concat([outcome[:1], outcome[:-1]], axis=0)
    return tf.where(mask == int(RowKind.FINAL), previous, stored)


def shuffled_minibatches(
    steps: NestedTensor, length: int, count: int, epochs: int, seed: Tensor
) -> NestedTensor:
    """Cuts [T, N, ...] into sequences of `length` rows, and shuffles them into `count` minibatches.

    Each epoch is shuffled anew, and the result is [epochs * count, length, sequences, ...]. Where
    the sizes do not divide, it pads with zeros, which a mask among the leaves reads as False.
    """
    rows, columns = tree.flatten(steps)[0].shape[:2]
    length = min(length, rows)
    pieces = -(-rows // length)
    count = min(count, pieces * columns)
    size = -(-pieces * columns // count)
    order = tf.argsort(tf.random.stateless_uniform([epochs, count * size], seed))
    order = tf.reshape(order, [epochs * count, 1, size])
    row = order // columns * length + tf.range(length)[:, None]
    indices = tf.where(row < rows, row * columns + order % columns, rows * columns)

    def gather(x: Tensor) -> Tensor:
        return tf.gather(tf.concat([x, tf.zeros_like(x[:1])], axis=0), indices)

    return tree.map_structure(gather, merge_time(steps))
