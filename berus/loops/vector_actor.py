"""Actors that act in several environments at once."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import dm_env
import numpy as np
import tree

from berus.adders import Adder
from berus.core import Actor
from berus.errors import UsageError
from berus.layout import named_leaves
from berus.types import NestedArray


class VectorActor(abc.ABC):
    """Chooses actions for several environments in one batch. `index` says which one is meant."""

    @abc.abstractmethod
    def select_actions(self, observations: Sequence[NestedArray]) -> Sequence[NestedArray]:
        """One action for each environment, given the observation of each."""

    @abc.abstractmethod
    def observe_first_in(self, index: int, timestep: dm_env.TimeStep) -> None:
        """Starts an episode. After an error in the loop, the one before may be unfinished."""

    @abc.abstractmethod
    def observe_in(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        """Takes note of an action and the timestep that it led to."""

    @abc.abstractmethod
    def update(self, wait: bool = False) -> None:
        """Learns, or fetches newer weights. A loop calls it once for each batch of steps."""


class SingleEnvironmentAdapter(VectorActor):
    """Makes an `Actor` a `VectorActor` for exactly one environment."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor

    def select_actions(self, observations: Sequence[NestedArray]) -> Sequence[NestedArray]:
        return (self._actor.select_action(observations[0]),)

    def observe_first_in(self, index: int, timestep: dm_env.TimeStep) -> None:
        self._actor.observe_first(timestep)

    def observe_in(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        self._actor.observe(action, next_timestep)

    def update(self, wait: bool = False) -> None:
        self._actor.update()


class BatchedActor(VectorActor):
    """Acts with a function on stacked observations, and feeds one adder for each environment.

    Args:
        policy: takes observations with a leading batch axis, and returns actions with one.
        adders: one for each environment, or none to store nothing.
        update: called after each batch of steps, such as a learner's `step`.
        has_extras: whether `policy` returns `(actions, extras)`. The adders get the extras.
    """

    def __init__(
        self,
        policy: Callable[[NestedArray], Any],
        adders: Sequence[Adder] = (),
        update: Callable[[], object] | None = None,
        *,
        has_extras: bool = False,
    ) -> None:
        self._adders = tuple(adders)
        if len(set(map(id, self._adders))) < len(self._adders):
            raise UsageError("Environments cannot share an adder. Make one for each.")
        self._policy = policy
        self._update = update
        self._has_extras = has_extras
        self._extras: Sequence[NestedArray] = ()
        self._in_episode: set[int] = set()

    def select_actions(self, observations: Sequence[NestedArray]) -> Sequence[NestedArray]:
        count = len(observations)
        if self._adders:
            self._check_adders(count, exactly=True)
        chosen = self._policy(tree.map_structure(lambda *leaves: np.stack(leaves), *observations))
        if not self._has_extras:
            return _unstack("actions", chosen, count)
        actions, extras = chosen
        self._extras = _unstack("extras", extras, count)
        return _unstack("actions", actions, count)

    def observe_first_in(self, index: int, timestep: dm_env.TimeStep) -> None:
        if not self._adders:
            return
        self._check_adders(index + 1, exactly=False)
        if index in self._in_episode:
            self._adders[index].reset()
        self._in_episode.add(index)
        self._adders[index].add_first(timestep)

    def observe_in(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        if not self._adders:
            return
        extras = self._extras[index] if self._has_extras else ()
        self._adders[index].add(action, next_timestep, extras)
        if next_timestep.last():
            self._in_episode.discard(index)

    def update(self, wait: bool = False) -> None:
        if self._update is not None:
            self._update()

    def _check_adders(self, count: int, *, exactly: bool) -> None:
        have = len(self._adders)
        if have < count or (exactly and have > count):
            number = count if exactly else f"at least {count}"
            raise UsageError(f"There are {have} adders for {number} environments. Give one each.")


def _unstack(name: str, batch: NestedArray, count: int) -> list[NestedArray]:
    # A list of numbers is a batch, not a nest.
    is_plain_list = isinstance(batch, list) and batch and all(map(np.isscalar, batch))
    arrays = np.array(batch) if is_plain_list else tree.map_structure(np.asarray, batch)
    for path, array in named_leaves(arrays, name):
        if array.shape[:1] != (count,):
            raise UsageError(
                f"The policy's {path} has shape {array.shape}, but it needs a leading axis of "
                f"{count}: one entry for each environment."
            )
    leaves = tree.flatten(arrays)
    return [
        tree.unflatten_as(arrays, [leaf[index].copy() for leaf in leaves]) for index in range(count)
    ]
