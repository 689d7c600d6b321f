"""The mathematics of the agents, as pure functions on tensors."""

from berus.losses._policy import clipped_surrogate, policy_gradient
from berus.losses._returns import (
    generalized_advantages,
    lambda_returns,
    masked_mean,
    n_step_returns,
    retrace,
    vtrace,
)
from berus.losses._value import double_q_learning, huber, q_learning, select, td_error

__all__ = [
    "clipped_surrogate",
    "double_q_learning",
    "generalized_advantages",
    "huber",
    "lambda_returns",
    "masked_mean",
    "n_step_returns",
    "policy_gradient",
    "q_learning",
    "retrace",
    "select",
    "td_error",
    "vtrace",
]
