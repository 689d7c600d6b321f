"""What passes between a learner and its actors."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Progress(NamedTuple):
    """What some updates gave."""

    metrics: dict[str, Any]
    """Each objective's loss, under its name, and its metrics."""
    priorities: Any
    published: Sequence[Any] = ()
    """The values of the variables that the actor needs."""


class Gradients(NamedTuple):
    metrics: dict[str, Any]
    values: Sequence[Any]
    """For each variable of each objective."""
    scales: Sequence[Any] = ()
    """The statistics of each `SeenScale`, which only the sender has had the data for."""


class Weights(NamedTuple):
    """What the learner publishes to actors in other processes after each update."""

    version: int
    values: Sequence[Any]
    highest_priority: float
    """The priority that a new item gets, unless the actor computes one."""
