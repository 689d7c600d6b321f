"""Advantage actor-critic (Mnih et al. 2016).

The agent collects a rollout of T steps from each of N environments, and makes one policy-gradient
update on it, with a learned value as the baseline and an entropy bonus.

Unlike the paper's agent it is synchronous and uses Adam, and its default estimator is GAE, where
the paper has n-step returns. The network, acting and the optimiser come from `ActorCritic`.
"""

import dataclasses
from typing import Literal, NamedTuple

import tree

from berus import losses
from berus.agents.actor_critic import ActorCritic, ActorCriticConfig
from berus.agents.definition import Loss, Tensor
from berus.agents.experience import Rollout, RolloutConfig, Rollouts
from berus.agents.parts import Rewards
from berus.config import Count
from berus.types import NestedTensor

__all__ = ["A2C", "A2CConfig", "Batch"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2CConfig(ActorCriticConfig, RolloutConfig):
    """The options of `A2C`."""

    returns: Literal["gae", "lambda", "n_step"] = "gae"
    """The estimator: gae, lambda (the lambda-return, which is equivalent) or n_step."""
    n_step: Count | None = None
    """For n_step: the rewards summed before bootstrapping; by default, to the rollout's end."""


class Batch(NamedTuple):
    """What one update learns from: a whole rollout, and its rewards as any parts left them."""

    rollout: Rollout
    rewards: Rewards


class A2C(ActorCritic):
    """Advantage actor-critic (Mnih et al. 2016), synchronous over one environment or many."""

    Config = A2CConfig

    def experience(self) -> Rollouts:
        """Every `rollout_length` steps, the latest steps are learned from and then dropped."""
        return Rollouts(self.spec, self.config, self.extras_spec(), self.side_tables())

    def prepare(self, batch: Rollout, seed: Tensor) -> NestedTensor:
        """A stack of one `Batch`, since each rollout gets one update."""
        return tree.map_structure(lambda x: x[None], Batch(*self.preprocess_rollout(batch)))

    def estimate_advantages(
        self, v_tm1: Tensor, r_t: Tensor, discount_t: Tensor, v_t: Tensor, continues_t: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The advantage, which is the return less the value, and that return. Both are [T, N]."""
        config, steps = self.config, (r_t, discount_t, v_t, continues_t)
        if config.returns == "gae":
            advantages = losses.generalized_advantages(v_tm1, *steps, config.trace_decay)
            return advantages, v_tm1 + advantages
        if config.returns == "lambda":
            returns = losses.lambda_returns(*steps, config.trace_decay)
        else:
            returns = losses.n_step_returns(*steps, config.n_step)
        return returns - v_tm1, returns

    def loss(self, batch: Batch, seed: Tensor) -> Loss:
        """`-log pi(a | s) * advantage + value_cost * L_value - entropy_cost * entropy`."""
        rollout, rewards = batch
        outputs = self.unroll(rollout)
        advantages, targets = self.estimate(rollout, rewards, outputs)  # [T, N], [T, N, H]
        log_prob = outputs.policy.log_prob(rollout.extras["sample"])  # [T, N]
        policy_loss = losses.policy_gradient(log_prob, advantages)  # [T, N]
        return self.add_value_and_entropy_terms(policy_loss, outputs, targets, rollout.mask)
