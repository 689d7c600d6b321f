"""A deterministic policy that climbs its critic."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from berus import networks
from berus.agents.continuous_control import ContinuousConfig, ContinuousControl
from berus.agents.definition import Loss, Objective, Situation, Tensor, Update
from berus.config import Count, NonNegative
from berus.specs import EnvironmentSpec
from berus.types import NestedTensor, Transition

__all__ = ["DDPG", "DDPGConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDPGConfig(ContinuousConfig):
    n_step: Count = 3
    noise_scale: NonNegative = 0.2
    """Deviation of the noise on an action while training, as a share of half its range."""
    saturation_cost: NonNegative = 1e-3
    """Weight of the policy's squared output, which keeps it where its tanh still has a slope."""


class DDPG(ContinuousControl):
    """Deep deterministic policy gradient (Lillicrap et al. 2016), with n-step returns."""

    Config = DDPGConfig

    def __init__(self, spec: EnvironmentSpec, config: DDPGConfig) -> None:
        super().__init__(spec, config)
        self.policy, self.target_policy = (self._built_network(self.box.size) for _ in range(2))
        self.critic, self.target_critic = (self._built_critics(1) for _ in range(2))
        self._move_targets(1.0)

    def objectives(self) -> Sequence[Objective]:
        return self._objectives(
            ("critic", self._critic_loss, self.critic), ("policy", self._policy_loss, self.policy)
        )

    def updates(self) -> Sequence[Update]:
        return [Update(lambda batch, seed: self._move_targets(self.config.target_step))]

    def _choose(self, observation: NestedTensor, situation: Situation) -> Tensor:
        action = tf.tanh(self.policy(observation))
        if situation.evaluation:
            return action
        return action + self.config.noise_scale * situation.noise.normal(action.shape)

    def _critic_loss(self, batch: Transition, seed: Tensor) -> Loss:
        following = batch.next_observation
        v_t = self.target_critic(following, tf.tanh(self.target_policy(following)))[0]
        return self._bellman_loss(self.critic, batch, v_t)

    def _policy_loss(self, batch: Transition, seed: Tensor) -> Loss:
        raw = self.policy(batch.observation)  # [B, D]
        q = self.critic(batch.observation, tf.tanh(raw))[0]
        return Loss(self.config.saturation_cost * tf.reduce_mean(tf.square(raw), axis=1) - q)

    def _move_targets(self, step: float) -> None:
        networks.copy_weights(self.policy, self.target_policy, step)
        networks.copy_weights(self.critic, self.target_critic, step)
