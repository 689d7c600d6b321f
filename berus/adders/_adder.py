"""The interface of every adder."""

import abc
from typing import TypeVar

import dm_env

from berus.types import NestedArray

AdderT = TypeVar("AdderT", bound="Adder")


class Adder(abc.ABC):
    """Takes an actor's timesteps, one at a time, and makes items of them."""

    @abc.abstractmethod
    def add_first(self, timestep: dm_env.TimeStep) -> None:
        """Starts an episode with the timestep that `reset` gave."""

    @abc.abstractmethod
    def add(
        self, action: NestedArray, next_timestep: dm_env.TimeStep, extras: NestedArray = ()
    ) -> None:
        """Adds an action, the timestep that it led to, and whatever else belongs to the action."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Abandons the current episode. Items already made are kept."""

    def close(self) -> None:  # noqa: B027
        """Delivers the items that are made but not yet in their tables."""

    def __enter__(self: AdderT) -> AdderT:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def check_first(timestep: dm_env.TimeStep, in_episode: bool) -> None:
    if in_episode:
        raise ValueError(
            "add_first was called in the middle of an episode. "
            "Call reset() first to abandon that episode."
        )
    if _step_type(timestep, "timestep") != dm_env.StepType.FIRST:
        raise ValueError(
            f"add_first needs a FIRST timestep, but step_type is {timestep.step_type!r}."
        )


def check_next(timestep: dm_env.TimeStep, in_episode: bool) -> None:
    if not in_episode:
        raise ValueError("add was called outside an episode. Start each one with add_first.")
    if _step_type(timestep, "next_timestep") not in (dm_env.StepType.MID, dm_env.StepType.LAST):
        raise ValueError(
            f"add needs a MID or LAST timestep, but step_type is {timestep.step_type!r}. "
            "A FIRST timestep goes to add_first."
        )


def _step_type(timestep: dm_env.TimeStep, name: str) -> object:
    try:
        return timestep.step_type
    except AttributeError:
        raise ValueError(f"{name} is a {type(timestep).__name__}; expected a TimeStep.") from None
