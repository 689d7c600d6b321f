"""The intrinsic reward of Never Give Up, which agent57 uses: episodic times lifelong novelty."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from berus.wrappers import Moments

__all__ = ["EpisodicMemory", "Novelty", "NoveltySettings"]

_CLUSTER_DISTANCE = 0.008
"""Neighbours nearer than this fraction of the mean squared distance count as the same."""
_PSEUDO_COUNT = 0.001
_MAX_SIMILARITY = 8.0


class NoveltySettings(NamedTuple):
    """The options of `Agent57Config` that the intrinsic reward needs."""

    neighbours: int
    kernel_width: float
    episodic_capacity: int
    max_lifelong_factor: float


class EpisodicMemory:
    """The latest `capacity` embeddings of one episode, starting with its `first`."""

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
    """The two factors of the intrinsic reward, and the running statistics that normalise them."""

    def __init__(self, settings: NoveltySettings) -> None:
        self.settings = settings
        self._distances = Moments(name="A squared distance")
        self._errors = Moments(name="The lifelong error")

    def episodic(self, memory: EpisodicMemory, embedding: Any) -> float:
        """About `1 / sqrt(visits)`, where a kernel over the nearest neighbours counts the visits.

        It adds the embedding to `memory`.
        """
        distances = memory.visit(embedding, self.settings.neighbours)
        self._distances.add(distances.mean())
        relative = np.maximum(distances / max(self._distances.mean, 1e-30) - _CLUSTER_DISTANCE, 0)
        width = self.settings.kernel_width
        similarity = math.sqrt((width / (relative + width)).sum()) + _PSEUDO_COUNT
        return 0.0 if similarity > _MAX_SIMILARITY else 1 / similarity

    def lifelong(self, error: float) -> float:
        """1 plus the standardised error of random network distillation, within [1, the maximum]."""
        errors = self._errors
        errors.add(error)
        factor = 1 + (error - errors.mean) / errors.deviation(1e-24)
        return float(min(max(factor, 1.0), self.settings.max_lifelong_factor))

    def save(self) -> dict[str, Any]:
        """The running statistics."""
        return {"distances": self._distances.save(), "errors": self._errors.save()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Takes back what `save` gave."""
        self._distances.restore(state["distances"])
        self._errors.restore(state["errors"])
