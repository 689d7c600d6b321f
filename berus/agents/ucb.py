"""UCB1 (Auer et al. 2002), for multi-armed bandits.

The agent pulls each arm once, and from then on the arm whose mean reward plus a confidence bonus is
highest. Each environment is an independent bandit. It does not load TensorFlow.

The bonus is the paper's, for rewards in [0, 1]; for a wider range, scale `exploration` by the
square of the range. Evaluation takes the best arm over all the bandits together.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import dm_env
import numpy as np

from berus.agents.definition import NumpyDefinition
from berus.agents.policy import Policy, PolicyContext, legal_indices, random_argmax
from berus.config import NonNegative
from berus.types import NestedArray

__all__ = ["UCB", "UCBConfig", "UCBPolicy"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class UCBConfig:
    """The options of `UCB`."""

    exploration: NonNegative = 2.0
    """An arm's bonus is sqrt(exploration * ln(all pulls) / its own pulls)."""


class UCB(NumpyDefinition):
    """UCB1 (Auer et al. 2002), with one bandit for each environment. It ignores observations."""

    Config = UCBConfig
    action_kinds = ("discrete",)
    obeys_masks = True

    def expect_environments(self, count: int) -> None:
        """Makes the pull counts and the mean rewards, [environments, arms]."""
        self.pulls = np.zeros((count, self.spec.actions.num_values), np.int64)
        self.means = np.zeros(self.pulls.shape)

    def make_policy(self, context: PolicyContext) -> Policy:
        """A policy on this definition's arrays, which it updates in place while training."""
        exploration = None if context.evaluation else self.config.exploration
        return UCBPolicy(
            self.pulls, self.means, exploration, self.spec.actions.dtype.name, context.rng
        )


@dataclasses.dataclass
class UCBPolicy(Policy):
    """Pulls the arm with the highest upper confidence bound, and keeps the sample means."""

    pulls: Any
    """How often each arm was pulled, [environments, arms]."""
    means: Any
    """The mean reward of each arm, [environments, arms]."""
    exploration: float | None
    """None takes the best arm over all the bandits together, and learns nothing."""
    dtype: str
    """The name of the action's dtype."""
    rng: np.random.Generator

    def scores(self) -> Any:
        """The upper confidence bounds, [environments, arms]; in evaluation the means, [1, arms]."""
        pulls = self.pulls
        if self.exploration is None:
            means = (pulls * self.means).sum(0) / np.maximum(pulls.sum(0), 1)
            return np.where(pulls.any(0), means, -np.inf)[None]
        log_total = np.log(np.maximum(pulls.sum(1, keepdims=True), 1))
        bonus = np.sqrt(self.exploration * log_total / np.maximum(pulls, 1))
        return np.where(pulls > 0, self.means + bonus, np.inf)

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        """The legal arm with the highest score in each bandit."""
        actions = []
        for observation, scores in zip(observations, self.scores(), strict=False):
            arms = legal_indices(observation, len(scores))
            actions.append(np.dtype(self.dtype).type(arms[random_argmax(scores[arms], self.rng)]))
        return actions

    def observe(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        """Adds the reward to the arm's mean."""
        if self.exploration is None or next_timestep.first():
            return
        arm, reward = (index, int(action)), float(next_timestep.reward)
        self.pulls[arm] += 1
        self.means[arm] += (reward - self.means[arm]) / self.pulls[arm]

    def export(self) -> dict[str, Any]:
        return {"pulls": self.pulls, "means": self.means, "dtype": self.dtype}

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> "UCBPolicy":
        return cls(saved["pulls"], saved["means"], None, saved["dtype"], rng)
