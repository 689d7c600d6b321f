"""Advantage actor-critic."""

import dataclasses
from typing import Any, Literal

from berus import losses
from berus.agents.actor_critic import ActorCritic, ActorCriticConfig, Stream
from berus.agents.experience import Rollout, RolloutConfig
from berus.config import Count
from berus.losses import Distribution

__all__ = ["A2C", "A2CConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2CConfig(ActorCriticConfig, RolloutConfig):
    returns: Literal["gae", "lambda", "n_step"] = "gae"
    """The estimator: gae, lambda (the same sum, by its other recursion) or n_step."""
    n_step: Count | None = None
    """For n_step: the rewards summed before bootstrapping; by default, to the rollout's end."""


class A2C(ActorCritic):
    """Advantage actor-critic (Mnih et al. 2016), synchronous over one environment or many."""

    Config = A2CConfig

    def _returns(self, stream: Stream, rollout: Rollout, policy: Distribution) -> Any:
        config, outcome = self.config, stream[1:]
        if config.returns == "gae":
            return super()._returns(stream, rollout, policy)
        if config.returns == "lambda":
            target = losses.lambda_returns(*outcome, config.trace_decay)
        else:
            target = losses.n_step_returns(*outcome, config.n_step)
        return target, target - stream.v_tm1
