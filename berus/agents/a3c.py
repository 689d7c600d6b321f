"""Asynchronous advantage actor-critic (Mnih et al. 2016).

Each worker computes the gradient of `A2C`'s loss on its own copy of the weights, sends it, and
takes the newest weights back. None waits for another, so a gradient may be stale. The optimiser is
RMSProp, with statistics that all workers share.

In the paper, threads write to shared memory without locks. Here one learner process applies the
gradients in turn, and the learning rate is constant.
"""

import dataclasses
from typing import Literal

import sonnet as snt

from berus.agents.a2c import A2C, A2CConfig
from berus.agents.experience import Rollouts
from berus.config import Count, Positive
from berus.errors import UsageError

__all__ = ["A3C", "A3CConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class A3CConfig(A2CConfig):
    """The options of `A3C`."""

    returns: Literal["gae", "lambda", "n_step"] = "n_step"
    rollout_length: Count = 20
    max_gradient_norm: Positive | None = 40.0
    adam_epsilon: Positive = 1e-5
    """RMSProp's epsilon, which is added to the mean square of the gradients."""
    learning_rate: Positive = 1e-3
    """RMSProp's step size."""


class A3C(A2C):
    """Actor-critic workers that send gradients, and wait for no other (Mnih et al. 2016)."""

    Config = A3CConfig
    sends_gradients = True

    def experience(self) -> Rollouts:
        if self.parts:
            raise UsageError("Parts keep statistics that gradients do not carry. Use a2c or ppo.")
        return super().experience()

    def make_optimizer(self, learning_rate: float) -> snt.Optimizer:
        """RMSProp, with a decay of 0.99."""
        return snt.optimizers.RMSProp(learning_rate, 0.99, epsilon=self.config.adam_epsilon)
