"""The interface of every adder."""

import abc
from typing import TypeVar

import dm_env

from berus.errors import UsageError
from berus.layout import is_nest
from berus.types import NestedArray

AdderT = TypeVar("AdderT", bound="Adder")
FunctionT = TypeVar("FunctionT")

_FIRST, _MID, _LAST = map(int, dm_env.StepType)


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


def checked_function(name: str, function: FunctionT) -> FunctionT:
    if not callable(function):
        raise UsageError(f"{name} is {function!r}; expected a function.")
    return function


def is_given(extras: NestedArray) -> bool:
    """Whether `extras` is anything but None or an empty nest."""
    return bool(extras) if is_nest(extras) else extras is not None


def check_first(timestep: dm_env.TimeStep, in_episode: bool) -> None:
    if in_episode:
        raise ValueError(
            "add_first was called in the middle of an episode. "
            "Call reset() first to abandon that episode."
        )
    if getattr(timestep, "step_type", None) != _FIRST:
        raise ValueError(f"add_first needs a FIRST timestep, but {_kind(timestep)}.")


def check_next(timestep: dm_env.TimeStep, in_episode: bool) -> bool:
    """Returns whether `timestep` ends the episode."""
    if not in_episode:
        raise ValueError("add was called outside an episode. Start each one with add_first.")
    step_type = getattr(timestep, "step_type", None)
    if step_type == _MID:
        return False
    if step_type == _LAST:
        return True
    raise ValueError(
        f"add needs a MID or LAST timestep, but {_kind(timestep)}. A FIRST one goes to add_first."
    )


def _kind(timestep: dm_env.TimeStep) -> str:
    if hasattr(timestep, "step_type"):
        return f"step_type is {timestep.step_type!r}"
    return f"it got a {type(timestep).__name__}"
