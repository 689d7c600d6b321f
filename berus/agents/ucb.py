"""Optimism for bandits."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import dm_env
import numpy as np

from berus.agents.definition import NumpyDefinition
from berus.agents.policy import Policy, PolicyContext, random_argmax
from berus.config import NonNegative
from berus.types import NestedArray

__all__ = ["UCB", "UCBConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class UCBConfig:
    exploration: NonNegative = 2.0
    """An arm's bonus is the root of this times ln(all pulls) over its own pulls."""


class UCB(NumpyDefinition):
    """UCB1 (Auer et al. 2002), with one bandit for each environment. It ignores observations."""

    Config = UCBConfig
    action_kinds = ("discrete",)

    def expect_environments(self, count: int) -> None:
        self.pulls = np.zeros((count, self.spec.actions.num_values), np.int64)
        self.means = np.zeros(self.pulls.shape)

    def make_policy(self, context: PolicyContext) -> Policy:
        exploration = None if context.evaluation else self.config.exploration
        return UCBPolicy(
            self.pulls, self.means, exploration, self.spec.actions.dtype.name, context.rng
        )


@dataclasses.dataclass(frozen=True)
class UCBPolicy(Policy):
    pulls: Any
    means: Any
    exploration: float | None
    """None takes the best arm over all the bandits together, and learns nothing."""
    dtype: str
    rng: np.random.Generator

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        pulls = self.pulls
        if self.exploration is None:
            means = (pulls * self.means).sum(0) / np.maximum(pulls.sum(0), 1)
            scores = np.where(pulls.any(0), means, -np.inf)[None]
        else:
            logarithm = np.log(np.maximum(pulls.sum(1, keepdims=True), 1))
            bonus = np.sqrt(self.exploration * logarithm / np.maximum(pulls, 1))
            scores = np.where(pulls > 0, self.means + bonus, np.inf)
        return [np.dtype(self.dtype).type(random_argmax(row, self.rng)) for row in scores]

    def observe(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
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
