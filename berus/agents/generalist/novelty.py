"""The explorer's reward: how new an observation is in the whole run, and in its episode.

The two are multiplied, as in Never Give Up (Badia et al. 2020). Both read whitened inputs, in which
what is rare is large, and noise is not.
"""

import numpy as np
import sonnet as snt
import tensorflow as tf

from berus.agents.definition import Tensor
from berus.networks import RunningMoments

__all__ = ["LARGEST_BONUS", "EpisodicNovelty", "LifelongNovelty"]

_HIDDEN, _TARGETS = 64, 64
LARGEST_BONUS = 100.0
"""In multiples of the mean error."""
_RECENT, _KEY_SIZE = 64, 8
_SAME = 0.003
"""The squared distance at which an observation is half new. Two unrelated ones are 2 apart."""
_FAR = 1e3


class LifelongNovelty(snt.Module):
    """Random network distillation (Burda et al. 2019): a predictor errs on what it seldom saw.

    Its targets are slow random waves of the inputs. It can learn those along any direction in which
    the inputs often vary, so noise and distractors soon stop being new. Each action has targets of
    its own, so one that was never tried is new even where the observation is not.
    """

    def __init__(self, inputs: int, num_actions: int, most_each: int = 8) -> None:
        """`most_each` limits the targets of one action."""
        super().__init__()
        self._each = min(max(_TARGETS // num_actions, 1), most_each)
        targets = self._each * num_actions
        self._directions = tf.Variable(tf.random.normal([inputs, targets]), trainable=False)
        self._phases = tf.Variable(tf.random.uniform([1, targets], 0, 2 * np.pi), trainable=False)
        normal = snt.initializers.RandomNormal
        self._hidden = snt.Linear(_HIDDEN, w_init=normal(0, 0.25), b_init=normal(0, 0.15))
        self._outputs = snt.Linear(targets, w_init=snt.initializers.Zeros())
        self.errors = RunningMoments(decay=0.99)
        """Of the actions that were taken."""

    def __call__(self, inputs: Tensor) -> Tensor:
        """From rows with a length of about 1, each action's squared error, [B, A]."""
        targets = tf.sin(inputs @ self._directions + self._phases)
        errors = tf.square(self._outputs(tf.nn.relu(self._hidden(inputs))) - targets)
        sums = tf.reshape(errors, [-1, self._each]) @ tf.fill([self._each, 1], 2 / self._each)
        return tf.reshape(sums, [inputs.shape[0], -1])

    def bonus(self, errors: Tensor) -> Tensor:
        """Each error over the running mean. Its root would let much that is fairly new outweigh
        the little that was never seen."""
        mean = tf.cast(self.errors.mean, tf.float32) + 1e-9
        return tf.stop_gradient(tf.minimum(errors / mean, LARGEST_BONUS))


class EpisodicNovelty(snt.Module):
    """How far an observation is from the nearest of the last 64 in its episode, from 0 to 1."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        directions = tf.random.normal([inputs, _KEY_SIZE], 0, _KEY_SIZE**-0.5)
        self._directions = tf.Variable(directions, trainable=False)

    def initial_state(self) -> Tensor:
        """Keys that are far from any observation's."""
        return tf.fill([1, _KEY_SIZE, _RECENT], _FAR)

    def __call__(self, inputs: Tensor, recent: Tensor) -> tuple[Tensor, Tensor]:
        """From rows with a length of about 1, their novelty, [B], and the new `recent`."""
        key = (inputs @ self._directions)[:, :, None]
        nearest = tf.reduce_min(tf.reduce_sum(tf.square(recent - key), axis=1), axis=1)
        return nearest / (nearest + _SAME), tf.concat([key, recent[:, :, :-1]], axis=2)
