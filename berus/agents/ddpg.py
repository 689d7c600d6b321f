"""Deep deterministic policy gradient (Lillicrap et al. 2016).

A critic learns the value of actions from replay, and a deterministic policy follows the critic's
gradient with respect to the action. Each has a target network that tracks it slowly. The agent
explores by adding noise to the policy's action.

Unlike in the paper, the noise is Gaussian, returns span three steps, and there is no batch
normalisation. A small cost on the policy's output before its tanh keeps it from saturating.

The networks see actions as flat and within [-1, 1]. In shapes, B is the batch size and D the size
of an action.
"""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.definition import (
    AgentDefinition,
    Decision,
    Loss,
    Objective,
    Situation,
    Tensor,
    Update,
)
from berus.agents.experience import Experience, Replayed
from berus.agents.exploration import uniform_warm_up
from berus.agents.sac import ContinuousControlConfig
from berus.config import Count, NonNegative
from berus.specs import Array, EnvironmentSpec
from berus.types import NestedTensor, Transition

__all__ = ["DDPG", "DDPGConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDPGConfig(ContinuousControlConfig):
    """The options of `DDPG`."""

    n_step: Count = 3
    noise_scale: NonNegative = 0.2
    """Standard deviation of the noise on an action while training, as a share of half its range."""
    saturation_cost: NonNegative = 1e-3
    """Weight of the policy's squared output, which keeps it where its tanh still has a slope."""


class DDPG(AgentDefinition):
    """Deep deterministic policy gradient (Lillicrap et al. 2016), with n-step returns."""

    Config = DDPGConfig
    action_kinds = ("continuous", "unbounded")
    num_critics: ClassVar[int] = 1
    """The `count` that `make_critics` gets. The policy follows the first."""

    def __init__(self, spec: EnvironmentSpec, config: DDPGConfig) -> None:
        super().__init__(spec, config)
        self.box = networks.ActionBox(spec.actions)
        observations, actions = spec.observations, Array([self.box.size], "float32")
        self.policy = networks.build(self.make_network(self.box.size), observations)
        self.target_policy = networks.build(self.make_network(self.box.size), observations)
        self.critic, self.target_critic = (
            networks.build(self.make_critics(self.num_critics), observations, actions)
            for _ in range(2)
        )
        networks.copy_weights(self.policy, self.target_policy)
        networks.copy_weights(self.critic, self.target_critic)

    def make_network(self, outputs: int) -> snt.Module:
        """A new policy, from a batch of observations to actions before their tanh, [B, outputs]."""
        return networks.make_mlp(self.spec.observations, [*self.config.hidden_sizes, outputs])

    def make_critics(self, count: int) -> snt.Module:
        """A new critic, from observations and actions, [B, D], to [count, B]."""
        return networks.Critics(self.spec.observations, count, self.config.hidden_sizes)

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """The policy's action, with Gaussian noise in training. It is clipped to its bounds."""
        action = tf.tanh(self.policy(observation))  # [B, D]
        if not situation.evaluation:
            action += self.config.noise_scale * situation.noise.normal(action.shape)
            action = uniform_warm_up(action, situation, self.config.warm_up_steps)
        return Decision(self.box.action(action))

    def experience(self) -> Experience:
        """Stores transitions in a replay table. By default each spans three steps."""
        return Replayed.transitions(self.spec, self.config)

    def objectives(self) -> Sequence[Objective]:
        """The critic steps first and then the policy, each with an Adam of its own."""
        rate = self.config.learning_rate
        critic, policy = map(networks.trainable_variables, (self.critic, self.policy))
        return [
            Objective("critic", self.critic_loss, critic, snt.optimizers.Adam(rate)),
            Objective("policy", self.policy_loss, policy, snt.optimizers.Adam(rate)),
        ]

    def critic_loss(self, batch: Transition, seed: Tensor) -> Loss:
        """`(r + gamma * Q_target(s', pi_target(s')) - Q(s, a)) ** 2 / 2`."""
        a_t = tf.tanh(self.target_policy(batch.next_observation))  # [B, D]
        q_t = self.target_critic(batch.next_observation, a_t)[0]  # [B]
        q_tm1 = self.critic(batch.observation, self.box.unit(batch.action))[0]  # [B]
        error = losses.td_error(q_tm1, batch.reward, self.config.discount * batch.discount, q_t)
        return Loss(0.5 * tf.square(error), priorities=tf.abs(error))

    def policy_loss(self, batch: Transition, seed: Tensor) -> Loss:
        """`-Q(s, pi(s))`, plus the cost of saturating the tanh."""
        pre_tanh = self.policy(batch.observation)  # [B, D]
        q = self.critic(batch.observation, tf.tanh(pre_tanh))[0]  # [B]
        return Loss(self.config.saturation_cost * tf.reduce_mean(tf.square(pre_tanh), axis=1) - q)

    def updates(self) -> Sequence[Update]:
        """Calls `update_target` after every update."""
        return [Update(self.update_target)]

    def update_target(self, batch: Transition, seed: Tensor) -> None:
        """Polyak averaging of both target networks: `target += tau * (online - target)`."""
        networks.copy_weights(self.policy, self.target_policy, self.config.target_step)
        networks.copy_weights(self.critic, self.target_critic, self.config.target_step)
