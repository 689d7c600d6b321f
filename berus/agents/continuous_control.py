"""What the agents that climb a critic's gradient share."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.definition import AgentDefinition, Decision, Loss, Objective, Situation, Tensor
from berus.agents.experience import ReplayConfig, Replayed
from berus.config import Count, Fraction, Natural, Positive, Widths
from berus.networks import ActionBox, Critics, variables_of
from berus.specs import Array, EnvironmentSpec
from berus.types import NestedTensor, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContinuousConfig(ReplayConfig):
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


class ContinuousControl(AgentDefinition):
    """A policy network and critics. Inside, an action is flat and within [-1, 1]."""

    action_kinds = ("continuous",)
    config: Any

    def __init__(self, spec: EnvironmentSpec, config: ContinuousConfig) -> None:
        super().__init__(spec, config)
        self.box = ActionBox(spec.actions)

    def make_network(self, outputs: int) -> snt.Module:
        """Override this for networks of your own, from a batch of observations to [B, outputs]."""
        encoder = networks.ObservationEncoder(self.spec.observations)
        return snt.Sequential([encoder, snt.nets.MLP([*self.config.hidden_sizes, outputs])])

    def make_critics(self, count: int) -> snt.Module:
        """Likewise, from observations and actions, [B, D], to [count, B]."""
        return Critics(self.spec.observations, count, self.config.hidden_sizes)

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        action = self._choose(observation, situation)
        if not situation.evaluation:
            uniform = 2 * situation.noise.uniform(action.shape) - 1
            action = tf.where(situation.steps < self.config.warm_up_steps, uniform, action)
        return Decision(self.box.action(action))

    def experience(self) -> Replayed:
        return Replayed.transitions(self.spec, self.config)

    def _choose(self, observation: NestedTensor, situation: Situation) -> Tensor:
        raise NotImplementedError

    def _built_network(self, outputs: int) -> snt.Module:
        return networks.build(self.make_network(outputs), self.spec.observations)

    def _built_critics(self, count: int) -> snt.Module:
        action = Array([self.box.size], "float32")
        return networks.build(self.make_critics(count), self.spec.observations, action)

    def _objectives(self, *entries: tuple[str, Callable[..., Loss], Any]) -> Sequence[Objective]:
        """Each entry is a name, a loss, and what holds the variables."""
        rate = self.config.learning_rate
        return [
            Objective(name, loss, _trainable(holder), snt.optimizers.Adam(rate))
            for name, loss, holder in entries
        ]

    def _bellman_loss(self, critics: snt.Module, batch: Transition, v_t: Tensor) -> Loss:
        discount_t = self.config.discount * batch.discount
        values = tf.unstack(critics(batch.observation, self.box.unit(batch.action)))  # count * [B]
        errors = tf.stack([losses.td_error(q, batch.reward, discount_t, v_t) for q in values])
        return Loss(tf.reduce_sum(0.5 * tf.square(errors), 0), tf.reduce_mean(tf.abs(errors), 0))


def _trainable(holder: Any) -> list[Any]:
    return [variable for variable in variables_of(holder) if variable.trainable]
