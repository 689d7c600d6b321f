import numpy as np
import pytest
import tensorflow as tf

from berus.networks import Whitener


def test_later_batches_weigh_more():
    whitener = Whitener(1)
    whitener.update(tf.constant([[0.0], [0]]))
    whitener.update(tf.constant([[3.0], [9]]))  # The values 0, 3 and 9 now have a third each.
    assert whitener(tf.constant([[4.0], [5]])).numpy().ravel() == pytest.approx([0, 14**-0.5])


def test_an_input_that_never_varied_is_zero_however_large_and_stands_out_once_it_does():
    whitener = Whitener(2, decorrelate=True)
    for _ in range(3):
        whitener.update(tf.constant([[1e7 / 3, 1], [1e7 / 3, -1], [1e7 / 3, 0]]))
    whitener.refresh()
    assert whitener.rank() == 1
    whitened = whitener(tf.constant([[1e7 / 3, 0], [5, 0]])).numpy()
    assert whitened[:, 0] == pytest.approx([0, -100], rel=0.01)


@pytest.mark.parametrize("size", [2, 160])
def test_it_decorrelates_as_an_eigendecomposition_does(size):
    rng = np.random.default_rng(size)
    # All inputs share one strong cause, and the last is a copy, so some directions are empty.
    x = rng.normal(size=(500, size)) + 30 * rng.normal(size=(500, 1))
    x[:, -1] = x[:, 0]
    x = np.float32(x * 10.0 ** rng.uniform(-3, 3, size))
    whitener = Whitener(size, decorrelate=True)
    whitener.update(tf.constant(x))
    whitener.refresh()
    values, vectors = np.linalg.eigh(np.corrcoef(x.T) + 0.01 * np.eye(size))
    expected = (x - x.mean(0)) / x.std(0) @ (vectors / np.sqrt(values)) @ vectors.T
    np.testing.assert_allclose(whitener(tf.constant(x)), expected, atol=0.02)
