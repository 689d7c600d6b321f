"""What the agents that learn action values share."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import sonnet as snt

from berus import networks
from berus.agents.definition import (
    AgentDefinition,
    Decision,
    Loss,
    Objective,
    Situation,
    Tensor,
    Update,
)
from berus.agents.exploration import epsilon_greedy, legal_actions, linear_schedule
from berus.config import Count, Fraction, Natural, Positive, Widths
from berus.specs import EnvironmentSpec
from berus.types import NestedTensor


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValueConfig:
    hidden_sizes: Widths = (50, 50)
    """Widths of the network's hidden layers."""
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    target_period: Count = 4
    """Updates between copies to the target network."""
    huber_delta: Positive | None = None
    """Errors beyond this size count linearly; by default all are squared."""
    max_gradient_norm: Positive | None = None
    """Scales down any gradient that is longer."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class QConfig(ValueConfig):
    epsilon: Fraction = 0.05
    """Chance of a random action while training."""
    epsilon_decay_steps: Natural = 0
    """Environment steps over which that chance falls from 1 to `epsilon`."""
    evaluation_epsilon: Fraction = 0.0
    """Chance of a random action in evaluation."""
    dueling: bool = False
    """The network gives a state value and advantages."""


class QLearning(AgentDefinition):
    """A network that descends `_loss`, a periodic copy of it, and epsilon-greedy acting."""

    action_kinds = ("discrete",)
    config: Any

    def __init__(self, spec: EnvironmentSpec, config: ValueConfig) -> None:
        super().__init__(spec, config)
        self.network = networks.build(self.make_network(), spec.observations)
        self.target_network = networks.build(self.make_network(), spec.observations)
        networks.copy_weights(self.network, self.target_network)

    def make_network(self) -> snt.Module:
        """Override this for a network of your own, from a batch of observations to [B, A]."""
        return networks.QNetwork(self.spec, self.config.hidden_sizes, dueling=self.config.dueling)

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        return Decision(self._choose(self.network(observation), observation, situation))

    def objectives(self) -> Sequence[Objective]:
        optimizer = snt.optimizers.Adam(self.config.learning_rate)
        variables, norm = self.network.trainable_variables, self.config.max_gradient_norm
        return [Objective("loss", self._loss, variables, optimizer, max_gradient_norm=norm)]

    def updates(self) -> Sequence[Update]:
        return [Update(self._copy_to_target, period=self.config.target_period)]

    def _choose(self, q: Tensor, observation: NestedTensor, situation: Situation) -> Tensor:
        config = self.config
        epsilon = config.evaluation_epsilon
        if not situation.evaluation:
            duration = config.epsilon_decay_steps
            epsilon = linear_schedule(situation.steps, 1, config.epsilon, duration)
        return epsilon_greedy(q, epsilon, situation.noise, legal_actions(observation))

    def _loss(self, batch: Any, seed: Tensor) -> Loss:
        raise NotImplementedError

    def _copy_to_target(self, batch: Any, seed: Tensor) -> None:
        networks.copy_weights(self.network, self.target_network)
