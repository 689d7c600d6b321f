import numpy as np
import pytest
import tensorflow as tf

from berus.losses.regression import linear_posteriors


def test_the_posterior_is_ridge_regression_and_an_untried_action_keeps_its_prior():
    rng = np.random.default_rng(0)
    phi, y = rng.normal(size=(20, 3)), rng.normal(size=20)
    taken = np.eye(3)[rng.integers(2, size=20)].T
    mean, root = linear_posteriors(*map(tf.constant, (phi, y, taken)), 0.5, 2.0)
    covariance = root.numpy() @ root.numpy().transpose(0, 2, 1)
    for action in range(2):
        rows = taken[action] > 0
        sigma = np.linalg.inv(phi[rows].T @ phi[rows] / 0.25 + np.eye(3) / 4)
        np.testing.assert_allclose(covariance[action], sigma, atol=1e-6)
        np.testing.assert_allclose(mean[action], sigma @ phi[rows].T @ y[rows] / 0.25, atol=1e-6)
    np.testing.assert_allclose(mean[2], 0)
    np.testing.assert_allclose(covariance[2], 4 * np.eye(3))


@pytest.mark.long
def test_it_learns_only_through_the_regression(final_return):
    task = "probe:value?states=4"
    assert final_return("bayesian_dqn", task, 1_500) == 1
    assert final_return("bayesian_dqn", task, 1_500, {"posterior_period": 10_000}) < 0.5
