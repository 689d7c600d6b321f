"""What an actor of agent57 keeps outside its networks: the arms, a bandit, and the bonus."""

import collections
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from berus.agents.policy import random_argmax
from berus.wrappers.moments import Moments

_CLUSTER_DISTANCE = 0.008
"""Neighbours nearer than this share of the usual squared distance count as the same."""
_PSEUDO_COUNT = 0.001
_MAX_SIMILARITY = 8.0


def arm_weights(count: int, highest: float) -> Any:
    """Beta of each arm: 0, then along a sigmoid, and `highest` for the last of several."""
    inner = np.arange(1, count - 1)
    shares = scipy.special.expit(10 * (2 * inner - (count - 2)) / max(count - 2, 1))
    return np.float32(highest) * np.array([0, *shares, 1][:count], np.float32)


def arm_discounts(count: int, first: float, last: float) -> Any:
    """Gamma of each arm. `1 - gamma` grows by one factor from each to the next."""
    share = np.linspace(0, 1, count)
    return (1 - (1 - first) ** (1 - share) * (1 - last) ** share).astype(np.float32)


class ArmBandit:
    """UCB over a sliding window of episodes, with a chance of a random arm."""

    def __init__(self, arms: int, window: int, epsilon: float, optimism: float) -> None:
        self.settings = arms, window, epsilon, optimism
        self.history: collections.deque[tuple[int, float]] = collections.deque(maxlen=window)

    def choose(self, rng: np.random.Generator) -> int:
        arms, _, epsilon, optimism = self.settings
        if rng.random() < epsilon:
            return int(rng.integers(arms))
        counts, means = self._statistics()
        bounds = means + optimism / np.sqrt(np.maximum(counts, 1))
        return random_argmax(np.where(counts, bounds, np.inf), rng)

    def best(self) -> int:
        """The arm with the highest mean return; among equals, the least curious."""
        counts, means = self._statistics()
        return int(np.where(counts, means, -np.inf).argmax())

    def _statistics(self) -> tuple[Any, Any]:
        arms, returns = np.reshape(self.history, (-1, 2)).T
        counts, sums = (np.bincount(arms.astype(int), w, self.settings[0]) for w in (None, returns))
        return counts, sums / np.maximum(counts, 1)


class NoveltySettings(NamedTuple):
    neighbours: Any
    kernel_width: Any
    episodic_capacity: Any
    max_lifelong_factor: Any


class EpisodicMemory:
    """The latest embeddings of one episode."""

    def __init__(self, capacity: int, first: Any) -> None:
        self._capacity, self._rows, self._count = capacity, np.array([first]), 1

    def visit(self, embedding: Any, neighbours: int) -> Any:
        """The squared distances to the nearest earlier embeddings. It then keeps this one."""
        offsets = self._rows[: self._count] - embedding
        distances = np.einsum("ij,ij->i", offsets, offsets)
        if self._count == len(self._rows) < self._capacity:
            size = min(4 * self._count, self._capacity)
            self._rows = np.resize(self._rows, (size, len(embedding)))
        self._rows[self._count % self._capacity] = embedding
        self._count += 1
        if len(distances) <= neighbours:
            return distances
        return np.partition(distances, neighbours)[:neighbours]


class Novelty:
    """The two factors of the bonus, and the running statistics that set their scales."""

    def __init__(self, settings: NoveltySettings) -> None:
        self.settings = settings
        self._distances = Moments(name="A squared distance")
        self._errors = Moments(name="The lifelong error")

    def episodic(self, memory: EpisodicMemory, embedding: Any) -> float:
        distances = memory.visit(embedding, self.settings.neighbours)
        self._distances.add(distances.mean())
        shares = np.maximum(distances / max(self._distances.mean, 1e-30) - _CLUSTER_DISTANCE, 0)
        width = self.settings.kernel_width
        similarity = math.sqrt((width / (shares + width)).sum()) + _PSEUDO_COUNT
        return 0.0 if similarity > _MAX_SIMILARITY else 1 / similarity

    def lifelong(self, error: float) -> float:
        errors = self._errors
        errors.add(error)
        factor = 1 + (error - errors.mean) / errors.deviation(1e-24)
        return float(min(max(factor, 1.0), self.settings.max_lifelong_factor))

    def save(self) -> dict[str, Any]:
        return {"distances": self._distances.save(), "errors": self._errors.save()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._distances.restore(state["distances"])
        self._errors.restore(state["errors"])
