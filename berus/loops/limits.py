"""When a loop's `run` stops."""

import math

from berus.errors import UsageError


def limits(num_episodes: int | None, num_steps: int | None) -> tuple[float, float]:
    """The two limits, infinite where none is given."""
    if num_episodes is not None and num_steps is not None:
        raise UsageError("Give num_episodes or num_steps, not both.")
    return (
        math.inf if num_episodes is None else num_episodes,
        math.inf if num_steps is None else num_steps,
    )
