"""What chooses actions, for one environment or several at once."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import dm_env
import numpy as np

from berus.types import NestedArray


class Policy(abc.ABC):
    """Holds the state of each of its environments. Values going in and out have no batch axis."""

    @abc.abstractmethod
    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        """One action for each environment, after `steps` steps of training.

        In a team, an observation may be None. That environment's state and extras then stay.
        """

    @abc.abstractmethod
    def anew(self, rng: np.random.Generator) -> "Policy":
        """The same policy with the present weights, a fresh state and another generator."""

    @abc.abstractmethod
    def export(self) -> dict[str, Any]:
        """All that is needed to act, as a state to store. "kind" says which class loads it."""

    def extras(self, index: int) -> NestedArray:
        """What to store with that environment's latest action."""
        return ()

    def attach(self, environments: Sequence[dm_env.Environment]) -> None:  # noqa: B027
        """Takes note of the live environments, which it may copy but never step."""

    def reset(self, index: int) -> None:  # noqa: B027
        """Starts an episode in that environment."""

    def observe(  # noqa: B027
        self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep
    ) -> None:
        """Takes note of what that environment's latest action led to."""

    def save(self) -> dict[str, Any]:
        """What outlasts an episode, apart from the definition's weights, for a checkpoint."""
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        """Takes back what `save` gave."""

    def variables(self) -> Sequence[Any]:
        """The TensorFlow variables that acting depends on."""
        return ()

    def refresh(self, values: Sequence[Any] = ()) -> None:  # noqa: B027
        """Takes up the current values of `variables`; faster if the caller already has them."""
