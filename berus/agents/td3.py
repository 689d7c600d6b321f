"""Twin delayed DDPG (Fujimoto et al. 2018).

It makes three changes to DDPG, all against overestimated values. There are two critics, and targets
use the lesser. The target policy's action gets clipped noise, so that a narrow peak of the critics
counts for little. The policy and the target networks move only on every second update.

Unlike in the paper, the networks are small, returns span three steps, and the exploration noise and
tau are twice as large. As in `ddpg`, a small cost keeps the policy's tanh from saturating.

In shapes, B is the batch size and D the size of an action, which is flat and within [-1, 1].
"""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from berus import losses
from berus.agents.ddpg import DDPG, DDPGConfig
from berus.agents.definition import Loss, Objective, Tensor, Update
from berus.agents.exploration import SeededNoise
from berus.config import Count, NonNegative
from berus.types import NestedTensor, Transition

__all__ = ["TD3", "TD3Config"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3Config(DDPGConfig):
    """The options of `TD3`."""

    target_noise: NonNegative = 0.2
    """Standard deviation of the noise on the target policy's action."""
    target_noise_clip: NonNegative = 0.5
    """The largest size of that noise."""
    policy_period: Count = 2
    """Updates of the critics for each one of the policy and of the target networks."""


class TD3(DDPG):
    """ddpg with twin critics, smoothed targets and a delayed policy (Fujimoto et al. 2018)."""

    Config = TD3Config
    num_critics = 2
    config: TD3Config

    def objectives(self) -> Sequence[Objective]:
        """Those of `DDPG`. Its policy follows the first critic, here less often."""
        critics, policy = super().objectives()
        return [critics, dataclasses.replace(policy, period=self.config.policy_period)]

    def target_action(self, observation: NestedTensor, seed: Tensor) -> Tensor:
        """The target policy's action plus clipped noise, [B, D]."""
        action, most = tf.tanh(self.target_policy(observation)), self.config.target_noise_clip
        noise = self.config.target_noise * SeededNoise(seed).normal(action.shape)
        return tf.clip_by_value(action + tf.clip_by_value(noise, -most, most), -1.0, 1.0)

    def critic_loss(self, batch: Transition, seed: Tensor) -> Loss:
        """`(r + gamma * min_j Q_target_j(s', a') - Q_i(s, a)) ** 2 / 2`, summed over i."""
        a_t = self.target_action(batch.next_observation, seed)  # [B, D]
        v_t = tf.reduce_min(self.target_critic(batch.next_observation, a_t), axis=0)  # [B]
        r_t, discount_t = batch.reward, self.config.discount * batch.discount  # [B]
        q_tm1 = self.critic(batch.observation, self.box.unit(batch.action))  # [2, B]
        errors = tf.stack([losses.td_error(q, r_t, discount_t, v_t) for q in tf.unstack(q_tm1)])
        loss = tf.reduce_sum(0.5 * tf.square(errors), axis=0)  # [B]
        return Loss(loss, priorities=tf.reduce_mean(tf.abs(errors), axis=0))

    def updates(self) -> Sequence[Update]:
        """Calls `update_target` after each step of the policy."""
        return [Update(self.update_target, period=self.config.policy_period)]
