"""Any nest of actions as one vector, and the policy's distribution over such vectors."""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from berus import losses
from berus.agents.definition import Tensor
from berus.agents.policy import choice_counts, is_choice
from berus.networks import ActionBox
from berus.types import NestedSpec, NestedTensor

__all__ = ["ActionCodec", "Draw"]

_LOG_STD_MIDDLE, _LOG_STD_REACH, _LOG_STD_START = -2.0, 2.5, 0.8
"""The log deviation is `middle + reach * tanh(output + start)`."""


class Draw(NamedTuple):
    """The randomness of a batch of actions."""

    normal: Tensor
    """[B, D]: standard normal, for the continuous entries."""
    uniform: Tensor
    """[B, C]: from [0, 1), for the choices."""


class ActionCodec:
    """Converts between actions and vectors, [B, D + C], and samples those from a policy's outputs.

    A vector has the D continuous entries, scaled to [-1, 1], and then each discrete entry one-hot,
    which makes C choices in all. The outputs, [B, 2D + C], are the mean and the deviation of a
    Gaussian before a tanh, and then the choices' logits. The entries are independent.

    Attributes:
        continuous: D.
        free: How many of those entries have more than one value.
        choices: C.
        size: D + C.
    """

    def __init__(self, spec: NestedSpec) -> None:
        self._spec, self._leaves = spec, tuple(tree.flatten(spec))
        self._boxes = [None if is_choice(leaf) else ActionBox(leaf) for leaf in self._leaves]
        counts = np.array(choice_counts(spec), int)
        self.continuous = sum(box.size for box in self._boxes if box)
        self.choices = int(counts.sum())
        self.size = self.continuous + self.choices
        # An entry with one bound, or with two equal ones, has only a part of [-1, 1].
        low, high = (self._reach(end) for end in (-1.0, 1.0))
        self._middle, self._radius = (high + low) / 2, (high - low) / 2
        self.free = int(np.count_nonzero(self._radius))
        self._valid = np.arange(counts.max(initial=0)) < counts[:, None]  # [entries, most choices]
        self._places = np.cumsum(self._valid).reshape(self._valid.shape) - 1

    def encode(self, action: NestedTensor) -> Tensor:
        """From a batch of the environment's actions to vectors."""
        units, indices = [], []
        for x, leaf, box in zip(tree.flatten(action), self._leaves, self._boxes, strict=True):
            if box:
                units.append(box.unit(x))
            else:
                index = tf.cast(x, tf.int64) - leaf.minimum.astype(np.int64)
                indices.append(tf.reshape(index, [x.shape[0], -1]))
        if indices:
            units.append(self._one_hot(tf.concat(indices, axis=1)))
        return tf.concat(units, axis=1)

    def decode(self, vector: Tensor) -> NestedTensor:
        """The inverse of `encode`."""
        units, results = vector[:, : self.continuous], []
        if self.choices:
            indices = tf.argmax(self._by_entry(vector[:, self.continuous :]), axis=2)
        for leaf, box in zip(self._leaves, self._boxes, strict=True):
            size = math.prod(leaf.shape)
            if box:
                results.append(box.action(units[:, :size]))
                units = units[:, size:]
            else:
                index = tf.reshape(indices[:, :size], [-1, *leaf.shape])
                results.append(index + leaf.minimum.astype(np.int64))
                indices = indices[:, size:]
        return tree.unflatten_as(self._spec, results)

    def sample(self, outputs: Tensor, legal: Tensor, draw: Draw | None) -> Tensor:
        """A vector for each row of `outputs`. With no `draw`, it is the mean and the likeliest."""
        parts = []
        if self.continuous:
            mean, log_std = self._gaussian(outputs)
            raw = mean if draw is None else mean + tf.exp(log_std) * draw.normal
            parts.append(self._middle + self._radius * tf.tanh(raw))
        if self.choices:
            logits = outputs[:, 2 * self.continuous :]
            if draw is not None:
                logits -= tf.math.log(-tf.math.log(draw.uniform + 1e-20))  # The Gumbel-max trick.
            parts.append(self._one_hot(tf.argmax(self._logits(logits, legal), axis=2)))
        return tf.concat(parts, axis=1)

    def differentiable(self, outputs: Tensor, legal: Tensor, draw: Draw) -> tuple[Tensor, Tensor]:
        """As `sample`, with the entropies of the continuous entries and of the choices, [B, 2].

        The gradient of a one-hot passes straight through to its probabilities. That is exact where
        a value is linear in each one-hot.
        """
        vector = self.sample(outputs, legal, draw)
        entropies = [tf.zeros(vector.shape[0])] * 2
        if self.continuous:
            mean, log_std = (x[..., None] for x in self._gaussian(outputs))  # Each entry alone.
            raw = mean + tf.exp(log_std) * draw.normal[..., None]
            log_prob = losses.squashed_log_prob(losses.Gaussian(mean, log_std), raw)
            entropies[0] = -tf.reduce_sum(log_prob * np.sign(self._radius), axis=1)
        if self.choices:
            logits = self._logits(outputs[:, 2 * self.continuous :], legal)
            entropies[1] = losses.Categorical(logits).entropy()
            p = tf.pad(self._flat(tf.nn.softmax(logits)), [[0, 0], [self.continuous, 0]])
            vector += p - tf.stop_gradient(p)
        return vector, tf.stack(entropies, axis=1)

    def most_entropy(self, legal: Tensor) -> Tensor:
        """That of uniform choices among the legal ones: [B], or [1] without a mask."""
        if not self.choices:
            return tf.zeros(1)
        zeros = tf.zeros([1 if legal is None else legal.shape[0], self.choices])
        return losses.Categorical(self._logits(zeros, legal)).entropy()

    def _reach(self, end: float) -> Any:
        """What `encode` gives for continuous entries that were decoded from `end`."""
        units = [box.unit(box.action(tf.fill([1, box.size], end))) for box in self._boxes if box]
        return np.concatenate([np.zeros([1, 0], np.float32), *units], axis=1)

    def _gaussian(self, outputs: Tensor) -> losses.Gaussian:
        mean, spread = (
            outputs[:, : self.continuous],
            outputs[:, self.continuous : 2 * self.continuous],
        )
        log_std = _LOG_STD_MIDDLE + _LOG_STD_REACH * tf.tanh(spread + _LOG_STD_START)
        return losses.Gaussian(mean, log_std)

    def _logits(self, flat: Tensor, legal: Tensor) -> Tensor:
        """By entry, and masked. An entry with no legal choice counts as having all."""
        allowed = tf.constant(self._valid)
        if legal is not None:
            flags = self._by_entry(legal) & allowed
            allowed &= flags | ~tf.reduce_any(flags, axis=2, keepdims=True)
        return losses.mask_illegal(self._by_entry(flat), allowed)

    def _by_entry(self, flat: Tensor) -> Tensor:
        """From [B, C] to [B, entries, most choices]. An entry's last choice fills its row."""
        if self._valid.all():
            return tf.reshape(flat, [-1, *self._valid.shape])
        return tf.gather(flat, self._places, axis=1)

    def _flat(self, by_entry: Tensor) -> Tensor:
        flat = tf.reshape(by_entry, [-1, self._valid.size])
        return flat if self._valid.all() else tf.gather(flat, np.flatnonzero(self._valid), axis=1)

    def _one_hot(self, indices: Tensor) -> Tensor:
        return self._flat(tf.one_hot(indices, self._valid.shape[1]))
