import numpy as np
import pytest
import tensorflow as tf

from berus import losses


def floats(*values):
    return tf.constant(values, tf.float32)


def test_an_n_step_return_keeps_the_last_reward():
    returns = losses.n_step_returns(
        floats(1, 2, 3), floats(0.5, 0.5, 0.5), floats(99, 99, 8), tf.constant([True] * 3)
    )
    np.testing.assert_allclose(returns, [3.75, 5.5, 7])


def test_advantages_stop_at_an_end():
    advantages = losses.generalized_advantages(
        v_tm1=floats(0, 0, 0),
        r_t=floats(1, 1, 1),
        discount_t=floats(1, 0, 1),
        v_t=floats(0, 0, 10),
        continues_t=tf.constant([True, False, True]),
        lambda_=1,
    )
    np.testing.assert_allclose(advantages, [2, 1, 11])


def test_a_time_limit_bootstraps_and_stops_the_trace():
    returns = losses.lambda_returns(
        floats(1, 1, 100), floats(1, 1, 1), floats(0, 5, 0), tf.constant([True, False, True]), 1
    )
    np.testing.assert_allclose(returns, [7, 6, 100])


def random_steps(seed):
    """Episodes that terminate, time out and go on, with values that agree between rows."""
    rng = np.random.default_rng(seed)
    length = rng.integers(1, 12)
    v_tm1, r_t, v_t = rng.normal(size=(3, length)).astype(np.float32)
    continues = rng.random(length) < 0.75
    v_t[:-1] = np.where(continues[:-1], v_tm1[1:], v_t[:-1])
    discount = np.float32(0.9) * (rng.random(length) < 0.8)
    return v_tm1, r_t, discount, v_t, continues


def slow_n_step(r_t, discount, v_t, continues, t, n):
    if n == 1 or t == len(r_t) - 1 or not continues[t]:
        return r_t[t] + discount[t] * v_t[t]
    return r_t[t] + discount[t] * slow_n_step(r_t, discount, v_t, continues, t + 1, n - 1)


@pytest.mark.parametrize("seed", range(20))
def test_the_estimators_equal_their_definitions(seed):
    v_tm1, *step = random_steps(seed)
    length, decay = len(v_tm1), 0.7
    table = np.array([[slow_n_step(*step, t, n) for t in range(length)] for n in range(1, 13)])
    for n in (1, 2, 5, None):
        np.testing.assert_allclose(losses.n_step_returns(*step, n), table[(n or 12) - 1], atol=1e-5)
    mixture = (1 - decay) * decay ** np.arange(12) @ table + decay**12 * table[-1]
    np.testing.assert_allclose(losses.lambda_returns(*step, decay), mixture, atol=1e-5)
    advantages = losses.generalized_advantages(v_tm1, *step, decay)
    np.testing.assert_allclose(advantages, mixture - v_tm1, atol=1e-5)
    on_policy = losses.vtrace(v_tm1, *step, np.ones_like(v_tm1))
    np.testing.assert_allclose(on_policy.targets, table[-1], atol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_vtrace_equals_a_brute_force_sum(seed):
    v_tm1, r_t, discount, v_t, continues = step = random_steps(seed)
    length = len(v_tm1)
    ratio = np.random.default_rng(seed).uniform(0.2, 3, length).astype(np.float32)
    rho, c = np.minimum(ratio, 2), np.minimum(ratio, 1)
    deltas = rho * (r_t + discount * v_t - v_tm1)
    targets = [
        v_tm1[s]
        + sum(np.prod((discount * c * continues)[s:t]) * deltas[t] for t in range(s, length))
        for s in range(length)
    ]
    following = [
        targets[s + 1] if s + 1 < length and continues[s] else v_t[s] for s in range(length)
    ]
    result = losses.vtrace(*step, ratio, max_ratio=2)
    np.testing.assert_allclose(result.targets, targets, atol=1e-5)
    np.testing.assert_allclose(
        result.advantages, rho * (r_t + discount * following - v_tm1), atol=1e-5
    )


def test_a_masked_mean_ignores_whatever_is_masked():
    values = floats(1, 3, np.nan)
    assert losses.masked_mean(values, tf.constant([True, True, False])) == 2
    assert losses.masked_mean(values, tf.constant([False] * 3)) == 0
