"""Estimates of mutual information from a statistics network T.

`joint` is T on pairs that occurred together, [B]. `marginal` is T on pairs whose two sides were
drawn independently, [B, M].
"""

import tensorflow as tf
from tensorflow import Tensor


def donsker_varadhan(joint: Tensor, marginal: Tensor) -> Tensor:
    """A lower bound on the information, in nats: `mean(joint) - log(mean(exp(marginal)))`."""
    return tf.reduce_mean(joint) - _log_mean_exp(tf.reshape(marginal, [-1]))


def jensen_shannon(joint: Tensor, marginal: Tensor) -> Tensor:
    """A lower bound on the Jensen-Shannon divergence between the two, up to scale and offset.

    It is not the information, but the T that maximises it is also the log ratio of the densities.
    """
    return -tf.reduce_mean(tf.nn.softplus(-joint)) - tf.reduce_mean(tf.nn.softplus(marginal))


def pointwise_information(joint: Tensor, marginal: Tensor) -> Tensor:
    """The pointwise mutual information of each row, [B], in nats.

    A constant that is added to a row of T cancels, so T may come from either bound.
    """
    return joint - _log_mean_exp(marginal)


def _log_mean_exp(x: Tensor) -> Tensor:
    return tf.reduce_logsumexp(x, axis=-1) - tf.math.log(float(x.shape[-1]))
