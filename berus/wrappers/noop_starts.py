"""Varies where a deterministic environment's episodes start."""

from typing import Any

import dm_env
import numpy as np
import tree
from dm_env import specs

from berus.config import Natural, checked
from berus.errors import UsageError
from berus.types import NestedArray
from berus.wrappers.base import EnvironmentWrapper
from berus.wrappers.leaves import leaves_for, snapshot
from berus.wrappers.state import RandomStream


class NoopStartsWrapper(EnvironmentWrapper, RandomStream):
    """Takes `noop_action` from 0 to `noop_max` times, at random, before each episode's start.

    The rewards of those steps are dropped. If one of them ends the episode, the rest are taken in
    a new one. A single number stands for an action that has it in every element.
    """

    def __init__(
        self,
        environment: dm_env.Environment,
        noop_action: NestedArray = 0,
        noop_max: int = 30,
        seed: int | None = None,
    ) -> None:
        super().__init__(environment)
        self._noop_max: int = checked("noop_max", noop_max, Natural)
        spec = environment.action_spec()
        try:
            leaves = map(_fitted, tree.flatten(spec), leaves_for(spec, noop_action))
            self._noop = tree.unflatten_as(spec, list(leaves))
        except (OverflowError, TypeError, ValueError) as error:
            raise UsageError(
                f"noop_action is {noop_action!r}, which does not fit the action spec {spec!r}."
            ) from error
        self._rng = np.random.RandomState(checked("seed", seed, Natural | None))
        self._in_episode = False

    def reset(self) -> dm_env.TimeStep:
        timestep = self._environment.reset()
        for _ in range(self._rng.randint(self._noop_max + 1)):
            timestep = self._environment.step(snapshot(self._noop))
            if timestep.last():
                timestep = self._environment.reset()
        self._in_episode = True
        return dm_env.restart(timestep.observation)

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        if not self._in_episode:
            return self.reset()
        timestep = self._environment.step(action)
        self._in_episode = not timestep.last()
        return timestep


def _fitted(spec: specs.Array, value: Any) -> Any:
    array = np.full(spec.shape, value, spec.dtype)
    if np.isnan(array).any() if spec.dtype.kind == "f" else np.any(array != value):
        raise ValueError(f"{spec.dtype} cannot hold {value!r}.")
    return spec.validate(array)[()]
