"""The interfaces between loops, actors and learners."""

import abc
import itertools
from collections.abc import Sequence
from typing import Generic, TypeVar

import dm_env

from berus.types import NestedArray

__all__ = ["Actor", "Learner", "Saveable", "VariableSource"]

State = TypeVar("State")


class Actor(abc.ABC):
    """Chooses actions and watches what they lead to.

    A loop drives it like this:

        timestep = environment.reset()
        actor.observe_first(timestep)
        while not timestep.last():
            action = actor.select_action(timestep.observation)
            timestep = environment.step(action)
            actor.observe(action, timestep)
            actor.update()
    """

    @abc.abstractmethod
    def select_action(self, observation: NestedArray) -> NestedArray:
        """The action to take on `observation`."""

    @abc.abstractmethod
    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        """Starts an episode."""

    @abc.abstractmethod
    def observe(self, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        """Takes note of an action and the timestep that it led to."""

    @abc.abstractmethod
    def update(self, wait: bool = False) -> None:
        """Learns, or fetches newer weights. With `wait`, blocks until they have arrived."""


class VariableSource(abc.ABC):
    """Something that actors can fetch weights from."""

    @abc.abstractmethod
    def get_variables(self, names: Sequence[str]) -> list[NestedArray]:
        """The current values of each named collection of variables, as NumPy arrays."""


class Saveable(abc.ABC, Generic[State]):
    """Something whose state can be taken out and put back."""

    @abc.abstractmethod
    def save(self) -> State:
        """A copy of the current state."""

    @abc.abstractmethod
    def restore(self, state: State) -> None:
        """Returns to a state that `save` gave."""

    def checkpoint_state(self) -> State:
        """The state for a checkpoint that is about to be written. By default, `save()`.

        It need not be a copy, and is valid only until the object changes. Built-in agents use
        this to stream their replay tables to disk without a second copy in memory.
        """
        return self.save()


class Learner(VariableSource, Saveable[NestedArray]):
    """Improves weights from stored experience."""

    @abc.abstractmethod
    def step(self) -> None:
        """Makes one update."""

    def run(self, num_steps: int | None = None) -> None:
        """Makes `num_steps` updates, or goes on until interrupted."""
        for _ in itertools.count() if num_steps is None else range(num_steps):
            self.step()

    def save(self) -> NestedArray:
        raise NotImplementedError(f"{type(self).__name__} does not define save().")

    def restore(self, state: NestedArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define restore().")
