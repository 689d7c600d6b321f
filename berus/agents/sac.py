"""Soft actor-critic (Haarnoja et al. 2018).

A tanh Gaussian policy maximises the return plus its entropy times a temperature, alpha. Two critics
learn that soft value from replay, and the lesser is used, which counters overestimation. Alpha is
tuned so that the entropy nears a target. The original form of the algorithm, with a value network
and a fixed alpha, is `value_network=true tune_temperature=false`.

Evaluation takes the tanh of the mean. With `n_step` above 1, the steps within a return earn no
entropy bonus.

The networks see actions as flat and within [-1, 1]. In shapes, B is the batch size and D the size
of an action.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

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
from berus.agents.experience import Experience, ReplayConfig, Replayed
from berus.agents.exploration import SeededNoise, uniform_warm_up
from berus.config import Count, Fraction, Natural, Positive, Widths
from berus.specs import Array, EnvironmentSpec
from berus.types import NestedTensor, Transition

__all__ = ["SAC", "ContinuousControlConfig", "SACConfig"]

_MIN_LOG_STD, _MAX_LOG_STD = -10.0, 2.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContinuousControlConfig(ReplayConfig):
    """The options that `SAC` shares with `DDPG`."""

    batch_size: Count = 128
    replay_capacity: Count = 200_000
    min_replay_size: Count = 1_000
    hidden_sizes: Widths = (64, 64)
    """Widths of the hidden layers of every network."""
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    target_step: Fraction = 0.01
    """Tau: the share of the way that each update moves the target networks."""
    warm_up_steps: Natural = 1_000
    """Steps of uniformly random actions at the start of training."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(ContinuousControlConfig):
    """All the options of `SAC`."""

    temperature: Positive = 0.2
    """Alpha: the reward for each nat of entropy; where it is tuned, its first value."""
    tune_temperature: bool = True
    """Moves alpha so that the entropy nears `target_entropy`."""
    target_entropy: float | None = None
    """In nats, with actions scaled to [-1, 1]; by default, -1 for each dimension of an action."""
    value_network: bool = False
    """The original form: a state value and its target, in place of target critics."""


class SAC(AgentDefinition):
    """Soft actor-critic, with twin critics and a tuned temperature (Haarnoja et al. 2018)."""

    Config = SACConfig
    action_kinds = ("continuous", "unbounded")

    def __init__(self, spec: EnvironmentSpec, config: SACConfig) -> None:
        super().__init__(spec, config)
        self.box = networks.ActionBox(spec.actions)
        observations, actions = spec.observations, Array([self.box.size], "float32")
        self.policy = networks.build(self.make_network(2 * self.box.size), observations)
        self.critics = networks.build(self.make_critics(2), observations, actions)
        self.log_temperature = tf.Variable(math.log(config.temperature))
        if config.value_network:
            self.value = networks.build(self.make_network(1), observations)
            self.target = networks.build(self.make_network(1), observations)
            networks.copy_weights(self.value, self.target)
        else:
            self.target = networks.build(self.make_critics(2), observations, actions)
            networks.copy_weights(self.critics, self.target)

    def make_network(self, outputs: int) -> snt.Module:
        """A new module from a batch of observations to [B, outputs], for the policy or value."""
        return networks.make_mlp(self.spec.observations, [*self.config.hidden_sizes, outputs])

    def make_critics(self, count: int) -> snt.Module:
        """A new module from observations and actions, [B, D], to `count` values, [count, B]."""
        return networks.Critics(self.spec.observations, count, self.config.hidden_sizes)

    def distribution(self, observation: NestedTensor) -> losses.Gaussian:
        """The policy before its tanh."""
        mean, log_std = tf.split(self.policy(observation), 2, axis=1)  # [B, D] each
        return losses.Gaussian(mean, tf.clip_by_value(log_std, _MIN_LOG_STD, _MAX_LOG_STD))

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """Samples the policy or, in evaluation, takes its mean."""
        gaussian = self.distribution(observation)
        if situation.evaluation:
            action = tf.tanh(gaussian.mean)  # [B, D]
        else:
            action = tf.tanh(gaussian.sample(situation.noise))
            action = uniform_warm_up(action, situation, self.config.warm_up_steps)
        return Decision(self.box.action(action))

    def experience(self) -> Experience:
        """Stores one n-step transition for each action in a replay table."""
        return Replayed.transitions(self.spec, self.config)

    def objectives(self) -> Sequence[Objective]:
        """Each loss has an Adam of its own, and they step in this order.

        The last two read the same weights of the policy, so its forward pass runs once for both.
        """

        def objective(name: str, loss: Any, trained: Any) -> Objective:
            optimizer = snt.optimizers.Adam(self.config.learning_rate)
            return Objective(name, loss, networks.trainable_variables(trained), optimizer)

        objectives = [objective("critics", self.critic_loss, self.critics)]
        if self.config.value_network:
            objectives.append(objective("value", self.value_loss, self.value))
        if self.config.tune_temperature:
            objectives.append(objective("temperature", self.temperature_loss, self.log_temperature))
        return [*objectives, objective("policy", self.policy_loss, self.policy)]

    def soft_value(self, critics: snt.Module, observation: NestedTensor, seed: Tensor) -> Tensor:
        """`V(s) = min_i Q_i(s, a) - alpha * log pi(a | s)`, [B], for a newly sampled action a."""
        action, log_prob = losses.squashed_sample(self.distribution(observation), SeededNoise(seed))
        q = tf.reduce_min(critics(observation, action), axis=0)  # [B]
        return q - tf.exp(self.log_temperature) * log_prob

    def critic_loss(self, batch: Transition, seed: Tensor) -> Loss:
        """`(r + gamma * V_target(s') - Q_i(s, a)) ** 2 / 2`, summed over the two critics."""
        if self.config.value_network:
            v_t = self.target(batch.next_observation)[:, 0]  # [B]
        else:
            v_t = self.soft_value(self.target, batch.next_observation, seed)  # [B]
        r_t, discount_t = batch.reward, self.config.discount * batch.discount  # [B]
        q_tm1 = self.critics(batch.observation, self.box.unit(batch.action))  # [2, B]
        errors = tf.stack([losses.td_error(q, r_t, discount_t, v_t) for q in tf.unstack(q_tm1)])
        loss = tf.reduce_sum(0.5 * tf.square(errors), axis=0)  # [B]
        return Loss(loss, priorities=tf.reduce_mean(tf.abs(errors), axis=0))

    def value_loss(self, batch: Transition, seed: Tensor) -> Loss:
        """With `value_network`: half the square of that network's error against the soft value."""
        target = self.soft_value(self.critics, batch.observation, seed)  # [B]
        return Loss(0.5 * tf.square(target - self.value(batch.observation)[:, 0]))

    def policy_loss(self, batch: Transition, seed: Tensor) -> Loss:
        """`-V(s)`. The gradient reaches the policy through the reparameterised action."""
        return Loss(-self.soft_value(self.critics, batch.observation, seed))

    def temperature_loss(self, batch: Transition, seed: Tensor) -> Loss:
        """`log(alpha) * (entropy - target_entropy)`: alpha falls while the entropy is too high."""
        target = self.config.target_entropy
        target = -self.box.size if target is None else target
        gaussian = self.distribution(batch.observation)
        _, log_prob = losses.squashed_sample(gaussian, SeededNoise(seed))  # [B]
        metrics = {"entropy": -log_prob, "alpha": tf.exp(self.log_temperature)}
        return Loss(self.log_temperature * (-log_prob - target), metrics=metrics)

    def updates(self) -> Sequence[Update]:
        """Calls `update_target` after every update."""
        return [Update(self.update_target)]

    def update_target(self, batch: Transition, seed: Tensor) -> None:
        """Polyak averaging: `target += tau * (online - target)`."""
        online = self.value if self.config.value_network else self.critics
        networks.copy_weights(online, self.target, self.config.target_step)
