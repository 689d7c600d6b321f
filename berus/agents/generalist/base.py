"""What the generalist's two learners share: inputs, the choice of player, and the schedules."""

from collections.abc import Sequence
from typing import Any

import sonnet as snt
import tensorflow as tf

from berus import networks
from berus.agents.definition import AgentDefinition, Tensor, Update
from berus.agents.policy import Policy, PolicyContext
from berus.agents.traced_policy import TracedPolicy
from berus.specs import EnvironmentSpec
from berus.types import MaskedStep

from .inputs import InputReader
from .novelty import LifelongNovelty
from .policy import ExploringPolicy

__all__ = ["BaseLearner"]

_SLOW_PERIOD = 16
"""Updates between two refreshes of the whitening and of the averaged weights."""


class BaseLearner(AgentDefinition):
    """A subclass makes the last three of these attributes.

    Attributes:
        reader: Whitens the observations.
        learning_rate: Adam's present step size.
        age: The number of updates so far.
        network: What the exploiter acts by. Its `decay` is called after each update.
        average: The same with averaged weights, for evaluation.
        lifelong: An observation's novelty in the run.
    """

    obeys_masks = True
    network: snt.Module
    average: snt.Module
    lifelong: LifelongNovelty

    def __init__(self, spec: EnvironmentSpec, config: Any) -> None:
        super().__init__(spec, config)
        self.reader = InputReader(
            spec.observations, decorrelate=config.decorrelate, detail=config.detail
        )
        self.learning_rate = tf.Variable(config.learning_rate, trainable=False)
        self.age = tf.Variable(0.0, trainable=False)

    def make_policy(self, context: PolicyContext) -> Policy:
        """In training, `act` is told who plays each episode."""
        if context.evaluation:
            return TracedPolicy.of(self, context)
        options = self.config.explorer_share, self.config.longest_hold
        return ExploringPolicy(*TracedPolicy.trace(self, context), context.rng, *options)

    def bonus(self, errors: Tensor, new: Tensor) -> Tensor:
        """The explorer's reward for each action, [..., A], from the two kinds of novelty."""
        bonus = self.lifelong.bonus(errors)
        return bonus * new[..., None] if self.config.episodic_novelty else bonus

    def updates(self) -> Sequence[Update]:
        """Calls `decay` after every update, and `refresh` now and then."""
        return [Update(self.decay), Update(self.refresh, period=_SLOW_PERIOD)]

    def decay(self, batch: MaskedStep, seed: Tensor) -> None:
        """Applies the decoupled weight decay, and lowers the learning rate."""
        self.network.decay(self.learning_rate)
        progress = self.age.assign_add(1.0) / self.config.annealing_updates
        self.learning_rate.assign(self.config.learning_rate * tf.math.rsqrt(1 + progress))

    def refresh(self, batch: MaskedStep, seed: Tensor) -> None:
        """Renews the whitening and the average. Early on, that is over a tenth of the updates."""
        self.reader.refresh()
        span = tf.minimum(float(self.config.averaged_updates), self.age / 10)
        networks.copy_weights(self.network, self.average, tf.minimum(_SLOW_PERIOD / span, 1.0))
