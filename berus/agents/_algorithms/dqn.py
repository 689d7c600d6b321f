"""Deep Q-learning."""

import dataclasses
from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus._config import Count, Fraction, Natural, Positive
from berus.agents._definition import (
    AgentDefinition,
    Decision,
    Loss,
    Objective,
    Situation,
    Tensor,
    Update,
)
from berus.agents._experience import ReplayConfig, Replayed
from berus.agents._exploration import epsilon_greedy, legal_actions, linear_schedule, only_legal
from berus.specs import EnvironmentSpec
from berus.types import NestedTensor, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(ReplayConfig):
    hidden_sizes: tuple[Count, ...] = (50, 50)
    """Widths of the network's hidden layers."""
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    target_period: Count = 4
    """Updates between copies to the target network."""
    epsilon: Fraction = 0.05
    """Chance of a random action while training."""
    epsilon_decay_steps: Natural = 0
    """Environment steps over which that chance falls from 1 to `epsilon`."""
    evaluation_epsilon: Fraction = 0.0
    """Chance of a random action in evaluation."""
    double: bool = False
    """The online network picks the next action, and the target network values it."""
    dueling: bool = False
    """The network gives a state value and advantages."""
    huber_delta: Positive | None = None
    """Errors beyond this size count linearly; by default all are squared."""
    max_gradient_norm: Positive | None = None
    """Scales down any gradient that is longer."""


class DQN(AgentDefinition):
    """Q-learning with replay and a target network (Mnih et al. 2015), with bsuite's settings."""

    Config = DQNConfig
    action_kinds = ("discrete",)
    config: DQNConfig

    def __init__(self, spec: EnvironmentSpec, config: DQNConfig) -> None:
        super().__init__(spec, config)
        self.network = networks.build(self.make_network(), spec.observations)
        self.target_network = networks.build(self.make_network(), spec.observations)
        networks.copy_weights(self.network, self.target_network)

    def make_network(self) -> snt.Module:
        """Override this for a network of your own, from a batch of observations to [B, A]."""
        return networks.QNetwork(self.spec, self.config.hidden_sizes, dueling=self.config.dueling)

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        config = self.config
        if situation.evaluation:
            epsilon = config.evaluation_epsilon
        else:
            epsilon = linear_schedule(
                situation.steps, 1, config.epsilon, config.epsilon_decay_steps
            )
        q, legal = self.network(observation), legal_actions(observation)
        return Decision(epsilon_greedy(q, epsilon, situation.noise, legal))

    def experience(self) -> Replayed:
        return Replayed.transitions(self.spec, self.config)

    def objectives(self) -> Sequence[Objective]:
        optimizer = snt.optimizers.Adam(self.config.learning_rate)
        variables, norm = self.network.trainable_variables, self.config.max_gradient_norm
        return [Objective("loss", self._loss, variables, optimizer, max_gradient_norm=norm)]

    def updates(self) -> Sequence[Update]:
        return [Update(self._copy_to_target, period=self.config.target_period)]

    def _loss(self, batch: Transition, seed: Tensor) -> Loss:
        q_tm1 = self.network(batch.observation)  # [B, A]
        legal_t = legal_actions(batch.next_observation)
        q_t = only_legal(self.target_network(batch.next_observation), legal_t)  # [B, A]
        step = (q_tm1, batch.action, batch.reward, self.config.discount * batch.discount, q_t)
        if self.config.double:
            selector_t = only_legal(self.network(batch.next_observation), legal_t)
            error = losses.double_q_learning(*step, selector_t)  # [B]
        else:
            error = losses.q_learning(*step)  # [B]
        return Loss(losses.huber(error, self.config.huber_delta), priorities=tf.abs(error))

    def _copy_to_target(self, batch: Transition, seed: Tensor) -> None:
        networks.copy_weights(self.network, self.target_network)
