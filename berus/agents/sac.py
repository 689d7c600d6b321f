"""An actor-critic that is also paid for the entropy of its actions."""

import dataclasses
import math
from collections.abc import Sequence

import tensorflow as tf

from berus import networks
from berus.agents.continuous_control import ContinuousConfig, ContinuousControl
from berus.agents.definition import Loss, Objective, Situation, Tensor, Update
from berus.agents.exploration import SeededNoise
from berus.config import Positive
from berus.losses import Gaussian, squashed_sample
from berus.specs import EnvironmentSpec
from berus.types import NestedTensor, Transition

__all__ = ["SAC", "SACConfig"]

_LOG_DEVIATIONS = -10.0, 2.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(ContinuousConfig):
    temperature: Positive = 0.2
    """Alpha: the reward for each nat of entropy; where it is tuned, its first value."""
    tune_temperature: bool = True
    """Moves alpha so that the entropy nears `target_entropy`."""
    target_entropy: float | None = None
    """In nats, with actions scaled to [-1, 1]; by default, -1 for each number of an action."""
    value_network: bool = False
    """The original form: a state value and its target, in place of target critics."""


class SAC(ContinuousControl):
    """Soft actor-critic, with twin critics and a tuned temperature (Haarnoja et al. 2018)."""

    Config = SACConfig

    def __init__(self, spec: EnvironmentSpec, config: SACConfig) -> None:
        super().__init__(spec, config)
        self.policy = self._built_network(2 * self.box.size)
        self.critics = self._built_critics(2)
        self.log_temperature = tf.Variable(math.log(config.temperature))
        self.value = self._built_network(1) if config.value_network else None
        self.target = self._built_network(1) if config.value_network else self._built_critics(2)
        self._move_target(1.0)

    def objectives(self) -> Sequence[Objective]:
        entries = [("critics", self._critic_loss, self.critics)]
        if self.value is not None:
            entries.append(("value", self._value_loss, self.value))
        entries.append(("policy", self._policy_loss, self.policy))
        if self.config.tune_temperature:
            entries.append(("temperature", self._temperature_loss, self.log_temperature))
        return self._objectives(*entries)

    def updates(self) -> Sequence[Update]:
        return [Update(lambda batch, seed: self._move_target(self.config.target_step))]

    def _choose(self, observation: NestedTensor, situation: Situation) -> Tensor:
        gaussian = self._gaussian(observation)
        return tf.tanh(gaussian.mean if situation.evaluation else gaussian.sample(situation.noise))

    def _gaussian(self, observation: NestedTensor) -> Gaussian:
        mean, log_deviation = tf.split(self.policy(observation), 2, axis=1)
        return Gaussian(mean, tf.clip_by_value(log_deviation, *_LOG_DEVIATIONS))

    def _soft_value(self, critics: Tensor, observation: NestedTensor, seed: Tensor) -> Tensor:
        """[B]: the lesser critic on a fresh action, plus the pay for that action's surprise."""
        action, log_prob = squashed_sample(self._gaussian(observation), SeededNoise(seed))
        q = tf.reduce_min(critics(observation, action), axis=0)
        return q - tf.exp(self.log_temperature) * log_prob

    def _critic_loss(self, batch: Transition, seed: Tensor) -> Loss:
        if self.value is None:
            v_t = self._soft_value(self.target, batch.next_observation, seed)
        else:
            v_t = self.target(batch.next_observation)[:, 0]
        return self._bellman_loss(self.critics, batch, v_t)

    def _value_loss(self, batch: Transition, seed: Tensor) -> Loss:
        assert self.value is not None
        target = self._soft_value(self.critics, batch.observation, seed)
        return Loss(0.5 * tf.square(target - self.value(batch.observation)[:, 0]))

    def _policy_loss(self, batch: Transition, seed: Tensor) -> Loss:
        return Loss(-self._soft_value(self.critics, batch.observation, seed))

    def _temperature_loss(self, batch: Transition, seed: Tensor) -> Loss:
        _, log_prob = squashed_sample(self._gaussian(batch.observation), SeededNoise(seed))
        wanted = self.config.target_entropy
        surplus = -log_prob - (-self.box.size if wanted is None else wanted)
        metrics = {"entropy": -log_prob, "alpha": tf.exp(self.log_temperature)}
        return Loss(self.log_temperature * surplus, metrics=metrics)

    def _move_target(self, step: float) -> None:
        networks.copy_weights(self.critics if self.value is None else self.value, self.target, step)
