"""The mathematics of the agents, as pure functions on tensors."""

from berus.losses.distributional import categorical_projection, quantile_regression
from berus.losses.information import donsker_varadhan, jensen_shannon, pointwise_information
from berus.losses.policy import (
    Categorical,
    Distribution,
    Gaussian,
    Joint,
    clipped_surrogate,
    policy_gradient,
    squashed_log_prob,
    squashed_sample,
)
from berus.losses.regression import Posterior, linear_posteriors
from berus.losses.returns import (
    VTrace,
    discounted_sums,
    generalized_advantages,
    lambda_returns,
    masked_mean,
    n_step_returns,
    next_row,
    retrace,
    sequence_priority,
    vtrace,
)
from berus.losses.value import (
    double_q_learning,
    huber,
    mask_illegal,
    q_learning,
    select,
    signed_hyperbolic,
    signed_parabolic,
    td_error,
)

__all__ = [
    "Categorical",
    "Distribution",
    "Gaussian",
    "Joint",
    "Posterior",
    "VTrace",
    "categorical_projection",
    "clipped_surrogate",
    "discounted_sums",
    "donsker_varadhan",
    "double_q_learning",
    "generalized_advantages",
    "huber",
    "jensen_shannon",
    "lambda_returns",
    "linear_posteriors",
    "mask_illegal",
    "masked_mean",
    "n_step_returns",
    "next_row",
    "pointwise_information",
    "policy_gradient",
    "q_learning",
    "quantile_regression",
    "retrace",
    "select",
    "sequence_priority",
    "signed_hyperbolic",
    "signed_parabolic",
    "squashed_log_prob",
    "squashed_sample",
    "td_error",
    "vtrace",
]
