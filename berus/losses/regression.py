"""Bayesian linear regression."""

from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor


class Posterior(NamedTuple):
    mean: Tensor
    """[A, F]"""
    root: Tensor
    """[A, F, F]. The covariance is `root @ root.T`, so `mean + root @ z` is a sample."""


def linear_posteriors(
    features: Tensor, targets: Tensor, counts: Tensor, noise_scale: float, prior_scale: float
) -> Posterior:
    """A regressions of `targets`, [B], on `features`, [B, F], each with a zero-mean prior.

    `counts`, [A, B], says how often each regression has seen each row.
    """
    # The precision's eigenvalues span more than float32 resolves.
    phi, y, counts = (tf.cast(x, tf.float64) for x in (features, targets, counts))
    weighted = counts[:, None] * tf.transpose(phi) / noise_scale**2  # [A, F, B]
    identity = tf.eye(phi.shape[1], batch_shape=counts.shape[:1], dtype=tf.float64)
    lower = tf.linalg.cholesky(weighted @ phi + identity / prior_scale**2)
    inverse = tf.linalg.triangular_solve(lower, identity)
    root = tf.linalg.matrix_transpose(inverse)
    mean = root @ (inverse @ (weighted @ y[:, None]))
    return Posterior(tf.cast(mean[..., 0], tf.float32), tf.cast(root, tf.float32))
