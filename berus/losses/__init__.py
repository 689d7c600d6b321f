"""The mathematics of the agents, as pure functions on tensors."""

from berus.losses._information import donsker_varadhan, jensen_shannon, pointwise_information
from berus.losses._policy import clipped_surrogate, policy_gradient
from berus.losses._regression import linear_posteriors
from berus.losses._returns import (
    generalized_advantages,
    lambda_returns,
    masked_mean,
    n_step_returns,
    vtrace,
)
from berus.losses._value import double_q_learning, huber, q_learning, select, td_error

__all__ = [
    "clipped_surrogate",
    "donsker_varadhan",
    "double_q_learning",
    "generalized_advantages",
    "huber",
    "jensen_shannon",
    "lambda_returns",
    "linear_posteriors",
    "masked_mean",
    "n_step_returns",
    "pointwise_information",
    "policy_gradient",
    "q_learning",
    "select",
    "td_error",
    "vtrace",
]
