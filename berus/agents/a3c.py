"""Asynchronous advantage actor-critic."""

import dataclasses
from typing import Literal

import sonnet as snt

from berus.agents.a2c import A2C, A2CConfig
from berus.agents.experience import Experience
from berus.config import Count, Positive
from berus.errors import UsageError

__all__ = ["A3C", "A3CConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class A3CConfig(A2CConfig):
    returns: Literal["gae", "lambda", "n_step"] = "n_step"
    rollout_length: Count = 20
    max_gradient_norm: Positive | None = 40.0
    adam_epsilon: Positive = 1e-5
    """Here it is RMSProp's: it is added to the mean square of the gradients."""
    learning_rate: Positive = 1e-3
    """RMSProp's step size."""


class A3C(A2C):
    """Actor-critic workers that send gradients, and wait for no other (Mnih et al. 2016)."""

    Config = A3CConfig
    sends_gradients = True

    def experience(self) -> Experience:
        if self.parts:
            raise UsageError("Parts keep statistics that gradients do not carry. Use a2c or ppo.")
        return super().experience()

    def _optimizer(self, learning_rate: float) -> snt.Optimizer:
        return snt.optimizers.RMSProp(learning_rate, 0.99, epsilon=self.config.adam_epsilon)
