"""What wrappers that learn from their environment have in common."""

import abc
import weakref
from typing import Any

LATEST_NORMALIZED = weakref.WeakKeyDictionary[Any, Any]()
"""The latest observation of each environment that normalises them. A loaded policy that is called
on one, outside a loop, finds its environment here."""


class Adaptive(abc.ABC):
    """A wrapper that learns from what passes through it, and must not during an evaluation."""

    @abc.abstractmethod
    def begin_evaluation(self) -> None: ...


class ObservationNormalizer(Adaptive):
    """It gives `(observation - mean) / sqrt(variance + epsilon)`, within ±`clip`."""

    clip: float
    epsilon: float
    has_users_moments = False
    """Whether the user has restored or frozen its moments, so that they are not to be replaced."""
