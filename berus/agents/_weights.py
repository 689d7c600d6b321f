"""Checks on weights that go into a checkpoint or come out of one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from berus._errors import UsageError

Groups = Mapping[str, Sequence[Any]]
"""Variables, or their values, by the name of what holds them."""


def checked_copies(groups: Groups) -> Groups:
    values = {name: [np.array(value) for value in group] for name, group in groups.items()}
    for name, group in values.items():
        if any(np.isnan(value).any() for value in group):
            raise FloatingPointError(f"The variables of {name!r} hold NaN, so they are not saved.")
    return values


def check_shapes(groups: Groups, values: Groups) -> None:
    for name in {**groups, **values}:
        ours, theirs = ([tuple(v.shape) for v in side.get(name, ())] for side in (groups, values))
        if ours != theirs:
            raise UsageError(
                f"The saved variables do not fit this agent: {name!r} has the shapes {theirs} "
                f"there, and {ours} here."
            )
