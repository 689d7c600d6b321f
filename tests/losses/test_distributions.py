import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

from berus import losses
from berus.agents.exploration import SeededNoise
from berus.losses.information import donsker_varadhan
from berus.losses.policy import Categorical, Gaussian, squashed_sample


@pytest.fixture
def noise():
    return SeededNoise(tf.constant([1, 2], tf.int64))


@pytest.mark.parametrize(
    ("ratio", "advantage", "gradient"), [(1.3, 2, 0), (1.1, 2, -2), (1.3, -2, 2), (0.7, -2, 0)]
)
def test_the_surrogate_gives_no_gradient_past_the_clip(ratio, advantage, gradient):
    ratio = tf.Variable([ratio])
    with tf.GradientTape() as tape:
        loss = losses.clipped_surrogate(ratio, tf.constant([advantage], tf.float32), 0.2)
    assert tape.gradient(loss, ratio).numpy() == [gradient]


def test_categorical_samples_follow_the_softmax(noise):
    policy = Categorical(tf.tile(tf.math.log([[[0.1, 0.2, 0.7]]]), [20_000, 1, 1]))
    shares = np.bincount(policy.sample(noise)[:, 0]) / 20_000
    np.testing.assert_allclose(shares, [0.1, 0.2, 0.7], atol=0.01)
    assert policy.entropy()[0].numpy() == pytest.approx(0.8018, abs=1e-4)


def test_a_gaussian_gives_one_density_for_the_whole_action():
    policy = Gaussian(tf.constant([[0.0, 1.0]]), tf.math.log([[1.0, 2.0]]))
    reference = scipy.stats.multivariate_normal([0, 1], [1, 4])
    np.testing.assert_allclose(policy.log_prob([[0.5, -1]]), [reference.logpdf([0.5, -1])], 1e-6)
    np.testing.assert_allclose(policy.entropy(), [reference.entropy()], 1e-6)


def test_a_squashed_density_has_the_slope_of_the_tanh_and_stays_finite(noise):
    action, log_prob = squashed_sample(
        Gaussian(tf.constant([[0.3], [50]]), tf.zeros([2, 1])), noise
    )
    a = action.numpy()[0, 0]
    expected = scipy.stats.norm.logpdf(np.arctanh(a), 0.3) - np.log(1 - a**2)
    assert log_prob.numpy()[0] == pytest.approx(expected, abs=1e-4)
    assert np.isfinite(log_prob).all()


def test_donsker_varadhan_takes_the_mean_before_the_logarithm():
    bound = donsker_varadhan(tf.constant([2.0]), tf.math.log([[1.0, 3.0]]))
    assert bound.numpy() == pytest.approx(2 - np.log(2))
