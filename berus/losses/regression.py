"""Bayesian linear regression."""

from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor


class Posterior(NamedTuple):
    """Gaussians over the F weights of each of A regressions."""

    mean: Tensor
    """[A, F]"""
    root: Tensor
    """[A, F, F]. The covariance is `root @ root.T`, so `mean + root @ z` is a sample."""


def linear_posteriors(
    features: Tensor, targets: Tensor, counts: Tensor, noise_scale: float, prior_scale: float
) -> Posterior:
    """The posteriors of several regressions on the same rows, such as one for each of A actions.

    Each has the covariance `inverse(phi.T @ phi / noise_scale**2 + I / prior_scale**2)` and the
    mean `covariance @ phi.T @ y / noise_scale**2`, with the rows weighted by their counts.

    Args:
        features: The inputs phi, [B, F].
        targets: The outputs y, [B].
        counts: How often each regression has seen each row, [A, B]. They may be fractions.
        noise_scale: The standard deviation of a target around the linear function.
        prior_scale: The standard deviation of each weight's zero-mean prior.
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
