"""The family of policies of agent57, and the meta-controller that picks one for each episode.

Each policy is an arm of a bandit, and has its own beta, the weight of the intrinsic reward, and its
own gamma.
"""

import collections
from typing import Any

import numpy as np
import scipy.special

from berus.agents.policy import random_argmax

__all__ = ["SlidingWindowUCB", "arm_betas", "arm_discounts"]


def arm_betas(count: int, highest: float) -> Any:
    """Beta of each arm: 0, then along a sigmoid, and `highest` for the last of several."""
    inner = np.arange(1, count - 1)
    fractions = scipy.special.expit(10 * (2 * inner - (count - 2)) / max(count - 2, 1))
    return np.float32(highest) * np.array([0, *fractions, 1][:count], np.float32)


def arm_discounts(count: int, first: float, last: float) -> Any:
    """Gamma of each arm, from `first` to `last`. `1 - gamma` grows geometrically."""
    fractions = np.linspace(0, 1, count)
    return (1 - (1 - first) ** (1 - fractions) * (1 - last) ** fractions).astype(np.float32)


class SlidingWindowUCB:
    """UCB over the returns of the last `window` episodes, with a random arm at the rate `epsilon`.

    Attributes:
        settings: The constructor's arguments.
        history: The (arm, return) of each of those episodes. The caller appends to it.
    """

    def __init__(self, arms: int, window: int, epsilon: float, optimism: float) -> None:
        self.settings = arms, window, epsilon, optimism
        self.history: collections.deque[tuple[int, float]] = collections.deque(maxlen=window)

    def choose(self, rng: np.random.Generator) -> int:
        """The arm for a training episode. One that is not in the window has an infinite bound."""
        arms, _, epsilon, optimism = self.settings
        if rng.random() < epsilon:
            return int(rng.integers(arms))
        counts, means = self._counts_and_means()
        bounds = means + optimism / np.sqrt(np.maximum(counts, 1))
        return random_argmax(np.where(counts, bounds, np.inf), rng)

    def best(self) -> int:
        """The arm with the highest mean return; among equals, that with the lowest beta."""
        counts, means = self._counts_and_means()
        return int(np.where(counts, means, -np.inf).argmax())

    def _counts_and_means(self) -> tuple[Any, Any]:
        arms, returns = np.reshape(self.history, (-1, 2)).T
        counts = np.bincount(arms.astype(int), minlength=self.settings[0])
        sums = np.bincount(arms.astype(int), returns, minlength=self.settings[0])
        return counts, sums / np.maximum(counts, 1)
