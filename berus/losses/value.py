"""Temporal-difference errors, and the transforms of values and errors that go with them.

`tm1` is the time at which an action was taken and `t` the time of its outcome. `discount_t` always
includes gamma, and is 0 where the episode terminated.
"""

import tensorflow as tf
from tensorflow import Tensor

from berus.errors import UsageError

_ILLEGAL_SCORE = -1e30
"""Finite, so that a probability of 0 times it is 0."""

_EPSILON = 1e-3
"""The linear term of `signed_hyperbolic`, which keeps its inverse Lipschitz continuous."""


def select(values: Tensor, index: Tensor) -> Tensor:
    """`values[..., index]` for each row. [..., A] and [...] give [...]."""
    index = tf.cast(index, tf.int32)  # one_hot takes only some integer types.
    chosen = tf.one_hot(index, values.shape[-1], on_value=True, off_value=False)
    return tf.reduce_sum(tf.where(chosen, values, tf.zeros_like(values)), axis=-1)


def mask_illegal(scores: Tensor, legal: Tensor | None) -> Tensor:
    """Gives illegal actions a score so low that no argmax or softmax sample picks them.

    Args:
        scores: Action values or logits, [..., A].
        legal: Booleans that broadcast to that shape, or None if every action is legal.
    """
    if legal is None:
        return scores
    if legal.shape[-1] != scores.shape[-1]:
        raise UsageError(
            f"The observation's legal_actions has {legal.shape[-1]} entries, but there are "
            f"{scores.shape[-1]} actions."
        )
    return tf.where(legal, scores, _ILLEGAL_SCORE)


def td_error(v_tm1: Tensor, r_t: Tensor, discount_t: Tensor, v_t: Tensor) -> Tensor:
    """`r_t + discount_t * v_t - v_tm1`, with no gradient through the target. All are [B]."""
    require_same_shape(v_tm1=v_tm1, r_t=r_t, discount_t=discount_t, v_t=v_t)
    return tf.stop_gradient(r_t + discount_t * v_t) - v_tm1


def q_learning(
    q_tm1: Tensor, a_tm1: Tensor, r_t: Tensor, discount_t: Tensor, q_t: Tensor
) -> Tensor:
    """The TD error against the best next action. The `q` are [B, A] and the rest [B]."""
    return td_error(select(q_tm1, a_tm1), r_t, discount_t, tf.reduce_max(q_t, axis=-1))


def double_q_learning(
    q_tm1: Tensor, a_tm1: Tensor, r_t: Tensor, discount_t: Tensor, q_t: Tensor, selector_t: Tensor
) -> Tensor:
    """Like `q_learning`, but `selector_t` picks the next action that `q_t` then values."""
    v_t = select(q_t, tf.argmax(selector_t, axis=-1))
    return td_error(select(q_tm1, a_tm1), r_t, discount_t, v_t)


def huber(error: Tensor, delta: float | None) -> Tensor:
    """Half the square of `error` up to `delta`, and linear beyond. None means no such limit."""
    if delta is None:
        return 0.5 * tf.square(error)
    size = tf.abs(error)
    quadratic = tf.minimum(size, delta)
    return 0.5 * tf.square(quadratic) + delta * (size - quadratic)


def signed_hyperbolic(x: Tensor) -> Tensor:
    """`h(x) = sign(x) * (sqrt(|x| + 1) - 1) + 0.001 * x` (Pohlen et al. 2018)."""
    return x / (tf.sqrt(tf.abs(x) + 1) + 1) + _EPSILON * x


def signed_parabolic(y: Tensor) -> Tensor:
    """The inverse of `signed_hyperbolic`, in a form that subtracts no two close numbers."""
    linear = 1 + 2 * _EPSILON
    root = 2 * tf.abs(y) / (linear + tf.sqrt(linear**2 + 4 * _EPSILON * tf.abs(y)))
    return tf.sign(y) * root * (root + 2)


def require_same_shape(**tensors: Tensor) -> None:
    """Raises ValueError unless the tensors have one shape.

    [B] against [B, 1] would broadcast to [B, B], and the agent would silently learn a constant.
    """
    shapes = {name: tf.convert_to_tensor(tensor).shape for name, tensor in tensors.items()}
    first = next(iter(shapes.values()))
    if not all(first.is_compatible_with(shape) for shape in shapes.values()):
        listing = ", ".join(f"{name} is {shape}" for name, shape in shapes.items())
        raise ValueError(f"These must have one shape, but {listing}.")


def expectile(error: Tensor, level: float) -> Tensor:
    """The squared error, times `level` where it is positive and `1 - level` elsewhere.

    A prediction that minimises it for `target - prediction` is that expectile of the targets.
    """
    return tf.where(error > 0, level, 1 - level) * tf.square(error)
