"""Rewards for staying close to demonstrations."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import dm_env
import numpy as np
import tree

from berus.adders.adder import Adder
from berus.adders.wrappers import Episode, RewardMapAdder
from berus.config import Count, Positive, checked
from berus.errors import UsageError
from berus.types import NestedArray


class PWILAdder(RewardMapAdder):
    """Replaces each reward with that of primal Wasserstein imitation (Dadashi et al. 2021).

    The expert's steps are points of equal mass, standardised by their mean and deviation. Each step
    of an episode uses up a mass of 1/T from the nearest points that are left, at the cost c of mass
    times distance, and earns `alpha * exp(-beta * T * c / sqrt(dimensions))`; 0 once none are left.

    Args:
        adder: Gets the steps with their new rewards.
        demonstrations: The expert's episodes, as `load_episodes` gives them.
        episode_length: T. By default, the length of the longest demonstration.
        use_actions: Whether a point holds the action as well as the observation.
        subsampling: Keeps one expert step in so many.
    """

    def __init__(
        self,
        adder: Adder,
        demonstrations: Sequence[Episode],
        *,
        episode_length: int | None = None,
        alpha: float = 5.0,
        beta: float = 5.0,
        use_actions: bool = True,
        subsampling: int = 1,
    ) -> None:
        super().__init__(adder, self._reward)
        self._use_actions = use_actions
        points = [point for episode in demonstrations for point in self._points_of(episode)]
        if not points:
            raise UsageError("PWILAdder needs at least one demonstration with a step in it.")
        expert = np.array(points[:: checked("subsampling", subsampling, Count)])
        longest = max(len(episode.steps) for episode in demonstrations)
        self._length = checked("episode_length", episode_length, Count | None) or longest
        self._alpha = checked("alpha", alpha, Positive)
        self._sharpness = checked("beta", beta, Positive) / math.sqrt(expert.shape[1])
        self._mean, deviation = expert.mean(axis=0), expert.std(axis=0)
        self._deviation = np.where(deviation > 1e-8, deviation, 1.0)
        self._expert = (expert - self._mean) / self._deviation
        # Masses are whole numbers, T for a point and N for a step, so that no crumb is left over.
        self._mass = self._mass_after = np.zeros(len(expert), np.int64)

    def add(
        self, action: NestedArray, next_timestep: dm_env.TimeStep, extras: NestedArray = ()
    ) -> None:
        super().add(action, next_timestep, extras)
        self._mass = self._mass_after  # Only now, since a refused step must use up nothing.

    def _reward(self, timestep: dm_env.TimeStep, action: NestedArray, _: dm_env.TimeStep) -> float:
        point, (count, size) = self._point(timestep.observation, action), self._expert.shape
        if len(point) != size:
            raise UsageError(
                f"A step here has {len(point)} numbers, but one of the demonstrations has {size}. "
                "Were they recorded in another environment?"
            )
        if np.isnan(point).any():
            raise FloatingPointError("The observation or the action became nan.")
        mass = np.full(count, self._length) if timestep.first() else self._mass.copy()
        self._mass_after, left = mass, np.flatnonzero(mass)
        if not len(left):
            return 0.0
        offsets = self._expert[left] - (point - self._mean) / self._deviation
        distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        cost, needed = 0.0, count
        for nearest in np.argsort(distances):
            moved = min(needed, mass[left[nearest]])
            mass[left[nearest]] -= moved
            cost, needed = cost + moved * distances[nearest], needed - moved
            if not needed:
                break
        return float(self._alpha * math.exp(-self._sharpness * cost / count))

    def _points_of(self, episode: Episode) -> list[Any]:
        timesteps = itertools.chain([episode.first], (step[1] for step in episode.steps))
        pairs = zip(timesteps, episode.steps, strict=False)
        return [self._point(timestep.observation, step[0]) for timestep, step in pairs]

    def _point(self, observation: NestedArray, action: NestedArray) -> Any:
        leaves = tree.flatten((observation, action if self._use_actions else ()))
        return np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)
