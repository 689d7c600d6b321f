"""Losses for networks that predict the distribution of the return, and not only its mean."""

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from berus.losses.value import huber


def categorical_projection(values: Tensor, probabilities: Tensor, support: Tensor) -> Tensor:
    """Moves a distribution onto evenly spaced atoms (Bellemare et al. 2017).

    Each value shares its probability between the two atoms around it, which keeps the mean. One
    that lies beyond the atoms gives all to the nearest.

    Args:
        values: Where the probability lies now, [B, N].
        probabilities: How much lies at each, [B, N].
        support: The atoms, in rising order, [K].

    Returns:
        The probability of each atom, [B, K].
    """
    last = support.shape[0] - 1
    place = last * tf.clip_by_value((values - support[0]) / (support[-1] - support[0]), 0.0, 1.0)
    distance = tf.abs(place[:, :, None] - np.arange(last + 1, dtype=np.float32))  # [B, N, K]
    return tf.reduce_sum(probabilities[:, :, None] * tf.maximum(1 - distance, 0.0), axis=1)


def quantile_regression(quantiles: Tensor, targets: Tensor, delta: float | None = None) -> Tensor:
    """The loss that takes the ith of N outputs to the quantile (i + 1/2) / N (Dabney et al. 2018).

    Args:
        quantiles: The outputs, [N, B].
        targets: Equally likely samples of the return, [M, B]. No gradient reaches them.
        delta: Errors below this size count by their square, as in a Huber loss with a slope of 1.

    Returns:
        The sum over the outputs of the mean over the targets, [B].
    """
    count = quantiles.shape[0]
    levels = ((np.arange(count, dtype=np.float32) + 0.5) / count)[:, None, None]
    error = tf.stop_gradient(targets)[None] - quantiles[:, None]  # [N, M, B]
    size = tf.abs(error) if delta is None else huber(error, delta) / delta
    weighted = tf.where(error < 0, 1 - levels, levels) * size
    return tf.reduce_sum(weighted, axis=[0, 1]) / targets.shape[0]
