"""N-step Q-learning (Mnih et al. 2016): DQN that learns from its latest steps, without replay.

The agent acts for a short rollout in one environment or many. It then moves each action's value
towards the n-step or lambda return, which bootstraps from the target network, and drops the steps.
With `planning_sweeps`, its network is a value iteration network (Tamar et al. 2016).

The paper's workers are asynchronous, while these environments step together. Lambda returns are not
cut at an exploratory action. The value iteration network is trained by Q-learning, not imitation.

In shapes, T is the rollout's length, N the number of environments and A the number of actions.
"""

import dataclasses
from typing import Literal

import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.definition import Loss, Tensor
from berus.agents.dqn import DQN, EpsilonGreedyConfig, QLearningConfig
from berus.agents.experience import Experience, Rollout, RolloutConfig, Rollouts
from berus.agents.exploration import legal_actions
from berus.agents.sequences import continues, over_time
from berus.config import Count, Fraction, Natural, Positive

__all__ = ["NStepQ", "NStepQConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class NStepQConfig(EpsilonGreedyConfig, QLearningConfig, RolloutConfig):
    """The options of `NStepQ`."""

    rollout_length: Count = 8
    target_period: Count = 20
    epsilon_decay_steps: Natural = 5_000
    max_gradient_norm: Positive | None = 10.0
    dueling: bool = False
    """The network gives a state value and advantages."""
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


class NStepQ(DQN):
    """Synchronous n-step Q-learning (Mnih et al. 2016), optionally with value iteration."""

    Config = NStepQConfig  # type: ignore[assignment]
    config: NStepQConfig

    def make_network(self) -> snt.Module:
        """DQN's network or, with `planning_sweeps`, a value iteration network."""
        config = self.config
        sweeps, plane = config.planning_sweeps, config.position_plane
        if not sweeps:
            return networks.QNetwork(self.spec, config.hidden_sizes, dueling=config.dueling)
        return networks.ValueIterationNetwork(self.spec, sweeps, position_plane=plane)

    def experience(self) -> Experience:
        """Keeps only the latest rollout."""
        return Rollouts(self.spec, self.config)

    def loss(self, batch: Rollout, seed: Tensor) -> Loss:  # type: ignore[override]
        """The Huber loss of `return - Q(s, a)`, averaged over the steps that are not padding."""
        config = self.config
        q_t = over_time(self.target_network, batch.next_observation)  # [T, N, A]
        q_t = losses.mask_illegal(q_t, legal_actions(batch.next_observation))
        v_t = tf.reduce_max(q_t, axis=-1)  # [T, N]

        r_t, discount_t = batch.reward, config.discount * batch.discount  # [T, N]
        continues_t = continues(batch)  # [T, N]
        if config.returns == "lambda":
            target = losses.lambda_returns(r_t, discount_t, v_t, continues_t, config.trace_decay)
        else:
            target = losses.n_step_returns(r_t, discount_t, v_t, continues_t, config.n_step)

        q_tm1 = over_time(self.network, batch.observation)  # [T, N, A]
        error = target - losses.select(q_tm1, batch.action)  # [T, N]
        return Loss(losses.masked_mean(losses.huber(error, config.huber_delta), batch.mask))
