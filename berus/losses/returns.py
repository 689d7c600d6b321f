"""Estimates of the return along a rollout.

Every argument is [T, ...], with time first, and row t holds one step. The names follow rlax:

- `v_tm1` is the value of the observation on which the action was taken.
- `r_t` is the reward, and `v_t` the value of the observation that followed. At an episode's end,
  that is the final observation.
- `discount_t` includes gamma. It is 0 where the episode terminated, which stops the bootstrap.
- `continues_t` is True where the next row is the next step of the same episode. Where it is
  False, the return bootstraps from `v_t`, and uses no later row.

So an episode that ends at a time limit is bootstrapped, and no return crosses into the next one.
"""

from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from berus.losses.value import require_same_shape


class VTrace(NamedTuple):
    """What `vtrace` returns. Neither has a gradient."""

    targets: Tensor
    """The targets for `v_tm1`."""
    advantages: Tensor
    """For the policy gradient. They include the clipped importance weight."""


def discounted_sums(terms: Tensor, decays: Tensor) -> Tensor:
    """`x[t] = terms[t] + decays[t] * x[t + 1]`, with nothing after the last row."""
    require_same_shape(terms=terms, decays=decays)
    sums, decays, span = tf.convert_to_tensor(terms), tf.convert_to_tensor(decays), 1

    def ahead(x: Tensor) -> Tensor:
        return tf.concat([x[span:], tf.zeros_like(x[:span])], axis=0)

    # Each pass doubles the rows that a sum spans. That takes log T vector operations, where a
    # loop over the rows would take T small ones.
    while span < sums.shape[0]:
        sums += tf.where(decays == 0, 0.0, decays * ahead(sums))
        decays *= ahead(decays)
        span *= 2
    return sums


def lambda_returns(
    r_t: Tensor, discount_t: Tensor, v_t: Tensor, continues_t: Tensor, lambda_: float
) -> Tensor:
    """`G[t] = r + discount * ((1 - lambda) * v_t + lambda * G[t + 1])`."""
    require_same_shape(r_t=r_t, discount_t=discount_t, v_t=v_t, continues_t=continues_t)
    trace = lambda_ * _continuation(continues_t)
    returns = discounted_sums(r_t + discount_t * (1 - trace) * v_t, discount_t * trace)
    return tf.stop_gradient(returns)


def n_step_returns(
    r_t: Tensor, discount_t: Tensor, v_t: Tensor, continues_t: Tensor, n: int | None = None
) -> Tensor:
    """The sum of up to `n` discounted rewards and a bootstrap. With None, `n` is unlimited."""
    if n is None or n >= r_t.shape[0]:
        return lambda_returns(r_t, discount_t, v_t, continues_t, 1.0)
    require_same_shape(r_t=r_t, discount_t=discount_t, v_t=v_t, continues_t=continues_t)
    continues, returns = _continuation(continues_t) > 0, r_t + discount_t * v_t
    for _ in range(n - 1):
        returns = r_t + discount_t * tf.where(continues, next_row(returns), v_t)
    return tf.stop_gradient(returns)


def generalized_advantages(
    v_tm1: Tensor, r_t: Tensor, discount_t: Tensor, v_t: Tensor, continues_t: Tensor, lambda_: float
) -> Tensor:
    """The sum of one-step errors, decayed by `discount * lambda` (Schulman et al. 2016)."""
    require_same_shape(v_tm1=v_tm1, r_t=r_t, discount_t=discount_t, v_t=v_t, ends=continues_t)
    errors = r_t + discount_t * v_t - v_tm1
    return tf.stop_gradient(
        discounted_sums(errors, discount_t * lambda_ * _continuation(continues_t))
    )


def vtrace(
    v_tm1: Tensor,
    r_t: Tensor,
    discount_t: Tensor,
    v_t: Tensor,
    continues_t: Tensor,
    ratio_tm1: Tensor,
    lambda_: float = 1.0,
    max_ratio: float = 1.0,
) -> VTrace:
    """Value targets and advantages from off-policy steps (Espeholt et al. 2018).

    `ratio_tm1` is the importance ratio: each action's probability under the target policy over that
    under the behaviour policy. The paper's rho is that clipped at `max_ratio`, and its c at 1.
    """
    require_same_shape(v_tm1=v_tm1, r_t=r_t, discount_t=discount_t, v_t=v_t, ratio_tm1=ratio_tm1)
    continues, weight = _continuation(continues_t), tf.minimum(ratio_tm1, max_ratio)
    errors = r_t + discount_t * v_t - v_tm1
    trace = lambda_ * tf.minimum(ratio_tm1, 1.0) * continues
    corrections = discounted_sums(weight * errors, discount_t * trace)
    later = tf.where(continues > 0, next_row(corrections), 0.0)
    advantages = weight * (errors + discount_t * lambda_ * later)
    return VTrace(tf.stop_gradient(v_tm1 + corrections), tf.stop_gradient(advantages))


def retrace(
    q_tm1: Tensor,
    r_t: Tensor,
    discount_t: Tensor,
    v_t: Tensor,
    continues_t: Tensor,
    ratio_tm1: Tensor,
    lambda_: float,
) -> Tensor:
    """Off-policy targets for the values `q_tm1` of the actions taken (Munos et al. 2016).

    `G[t] = r + discount * (v_t + c[t + 1] * (G[t + 1] - q[t + 1]))`, where `c` is
    `lambda * min(1, ratio)`, and `v_t` is the expected next Q-value under the target policy.
    """
    require_same_shape(q_tm1=q_tm1, r_t=r_t, discount_t=discount_t, v_t=v_t, ratio_tm1=ratio_tm1)
    trace = lambda_ * tf.minimum(next_row(ratio_tm1), 1.0) * _continuation(continues_t)
    corrections = discounted_sums(r_t + discount_t * v_t - q_tm1, discount_t * trace)
    return tf.stop_gradient(q_tm1 + corrections)


def sequence_priority(errors: Tensor, mask: Tensor, max_weight: float = 0.9) -> Tensor:
    """R2D2's priority, `max_weight * max|error| + (1 - max_weight) * mean|error|`.

    From [T, B] to [B]. Only the errors where `mask` is True count.
    """
    sizes = tf.where(mask, tf.abs(errors), 0.0)
    mean = tf.reduce_sum(sizes, 0) / tf.maximum(tf.reduce_sum(tf.cast(mask, tf.float32), 0), 1.0)
    return max_weight * tf.reduce_max(sizes, 0) + (1 - max_weight) * mean


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values` where `mask` is True, whatever is elsewhere; 0 if it is nowhere."""
    require_same_shape(values=values, mask=mask)
    count = tf.reduce_sum(tf.cast(mask, tf.float32))
    return tf.reduce_sum(tf.where(mask, values, 0.0)) / tf.maximum(count, 1.0)


def next_row(x: Tensor) -> Tensor:
    """Row t + 1 in place of row t, and zeros in the last."""
    return tf.concat([x[1:], tf.zeros_like(x[:1])], axis=0)


def _continuation(continues_t: Tensor) -> Tensor:
    """`continues_t` as floats, with 0 in the last row, which has no next one."""
    flags = tf.cast(continues_t, tf.float32)
    return tf.concat([flags[:-1], tf.zeros_like(flags[:1])], axis=0)
