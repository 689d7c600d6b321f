"""Behaviour cloning (Pomerleau 1988).

The policy learns to give the recorded actions a high likelihood. It never reads a reward, so it
becomes about as good as whoever made the recordings. Evaluation takes its likeliest action.

Discrete entries of an action are categorical, and continuous ones are Gaussian.
"""

import dataclasses
from collections.abc import Sequence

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
from berus.agents.exploration import legal_actions
from berus.config import Count, Positive, Widths
from berus.specs import EnvironmentSpec
from berus.types import NestedTensor, Transition

__all__ = ["BC", "BCConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class BCConfig(ReplayConfig):
    """The options of `BC`."""

    batch_size: Count = 256
    hidden_sizes: Widths = (64, 64)
    """Widths of the hidden layers of each network."""
    learning_rate: Positive = 2e-3
    """Adam's step size, at first."""
    annealing_updates: Positive = 2_000
    """The step size falls as `1 / sqrt(1 + updates / this)`."""


class BC(AgentDefinition):
    """Behaviour cloning: it learns to predict the actions of a dataset (Pomerleau 1988).

    Attributes:
        standardizer: Takes the observation's units out, before any network reads it.
    """

    Config = BCConfig
    action_kinds = ("discrete", "multi-discrete", "continuous", "unbounded", "nested")
    obeys_masks = True
    needs_dataset = True

    def __init__(self, spec: EnvironmentSpec, config: BCConfig) -> None:
        super().__init__(spec, config)
        self.standardizer = networks.Standardizer(spec.observations)
        self.head = networks.action_head(spec.actions)
        self.torso = networks.build(self.make_network(), spec.observations)
        self.policy(networks.zero_batch(spec.observations))  # The call makes the head's variables.
        self.learning_rate = tf.Variable(config.learning_rate, trainable=False)
        self.age = tf.Variable(0.0, trainable=False)

    def make_network(self) -> snt.Module:
        """A new module from a batch of observations to the features that the head reads."""
        return networks.make_torso(self.spec.observations, self.config.hidden_sizes)

    def policy(self, observation: NestedTensor) -> losses.Distribution:
        """The distribution of actions for a batch of observations."""
        features = self.torso(self.standardizer(observation))
        return self.head.distribution(self.head(features), legal_actions(observation))

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """Samples an action or, in evaluation, takes the likeliest."""
        policy = self.policy(observation)
        sample = policy.mode() if situation.evaluation else policy.sample(situation.noise)
        return Decision(self.head.action(sample))

    def experience(self) -> Experience:
        """One transition for each action."""
        return Replayed.transitions(self.spec, self.config)

    def prepare(self, batch: Transition, seed: Tensor) -> None:
        """Adds the batch to the statistics of the observations."""
        self.standardizer.update(batch.observation)

    def objectives(self) -> Sequence[Objective]:
        """Adam minimises `policy_loss`."""
        variables = networks.trainable_variables([self.torso, self.head])
        optimizer = snt.optimizers.Adam(self.learning_rate)
        return [Objective("policy", self.policy_loss, variables, optimizer)]

    def policy_loss(self, batch: Transition, seed: Tensor) -> Loss:
        """`-log pi(a | s)`."""
        return Loss(-self.policy(batch.observation).log_prob(self.head.sample_of(batch.action)))

    def updates(self) -> Sequence[Update]:
        """Calls `anneal` after every update."""
        return [Update(self.anneal)]

    def anneal(self, batch: Transition, seed: Tensor) -> None:
        """Lowers the learning rate."""
        progress = self.age.assign_add(1.0) / self.config.annealing_updates
        self.learning_rate.assign(self.config.learning_rate * tf.math.rsqrt(1 + progress))
