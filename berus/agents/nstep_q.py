"""Q-learning from the latest steps, with no replay."""

import dataclasses
from typing import Literal

import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.definition import Loss, Tensor
from berus.agents.experience import Rollout, RolloutConfig, Rollouts
from berus.agents.exploration import legal_actions
from berus.agents.q_learning import QConfig, QLearning
from berus.agents.sequences import continues, over_time
from berus.config import Count, Fraction, Natural, Positive
from berus.losses import mask_illegal

__all__ = ["NStepQ", "NStepQConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class NStepQConfig(QConfig, RolloutConfig):
    rollout_length: Count = 8
    target_period: Count = 20
    epsilon_decay_steps: Natural = 5_000
    max_gradient_norm: Positive | None = 10.0
    returns: Literal["n_step", "lambda"] = "n_step"
    """The estimator: n_step or lambda."""
    n_step: Count | None = None
    """For n_step: the rewards summed before bootstrapping; by default, to the rollout's end."""
    trace_decay: Fraction = 0.8
    """For lambda: 0 bootstraps after one step, and 1 only at the rollout's end."""
    planning_sweeps: Natural = 0
    """Above 0, the network is a value iteration network with this many sweeps."""
    position_plane: int = -1
    """For that network: the plane of the observation that marks the agent's cell."""


class NStepQ(QLearning):
    """Synchronous n-step Q-learning (Mnih et al. 2016), optionally with value iteration."""

    Config = NStepQConfig
    config: NStepQConfig

    def make_network(self) -> snt.Module:
        sweeps, plane = self.config.planning_sweeps, self.config.position_plane
        if not sweeps:
            return super().make_network()
        return networks.ValueIterationNetwork(self.spec, sweeps, position_plane=plane)

    def experience(self) -> Rollouts:
        return Rollouts(self.spec, self.config)

    def _loss(self, batch: Rollout, seed: Tensor) -> Loss:
        config = self.config
        q_t = over_time(self.target_network, batch.next_observation)  # [T, N, A]
        v_t = tf.reduce_max(mask_illegal(q_t, legal_actions(batch.next_observation)), axis=-1)
        step = batch.reward, config.discount * batch.discount, v_t, continues(batch)
        if config.returns == "lambda":
            target = losses.lambda_returns(*step, config.trace_decay)
        else:
            target = losses.n_step_returns(*step, config.n_step)
        error = target - losses.select(over_time(self.network, batch.observation), batch.action)
        return Loss(losses.masked_mean(losses.huber(error, config.huber_delta), batch.mask))
