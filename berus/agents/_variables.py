"""Finds a definition's variables, and takes their values out and puts them back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from berus._errors import UsageError
from berus._layout import is_nest

Groups = Mapping[str, Sequence[Any]]
"""Variables, or their values, by the name of what holds them."""


def variables_of(holder: Any) -> list[Any]:
    """The variables in a module, or in a nest of modules and variables, in a fixed order."""
    if isinstance(holder, tf.Variable):
        return [holder]
    if isinstance(holder, tf.Module):
        # Sonnet's own property raises for a module that has none.
        return list(tf.Module.variables.fget(holder))
    if is_nest(holder):
        parts = holder.values() if isinstance(holder, Mapping) else holder
        return [variable for part in parts for variable in variables_of(part)]
    return []


def attribute_variables(definition: object) -> Groups:
    found = {name: variables_of(value) for name, value in vars(definition).items()}
    return {name: variables for name, variables in found.items() if variables}


def require_attributes(definition: object, variables: Sequence[Any]) -> None:
    """A checkpoint would leave out, without a word, any variable that no attribute leads to."""
    saved = {id(v) for group in attribute_variables(definition).values() for v in group}
    if lost := [variable.name for variable in variables if id(variable) not in saved]:
        raise UsageError(
            f"{type(definition).__name__} uses the variable {lost[0]}, which a checkpoint would "
            "miss. Keep it, or the Sonnet module that owns it, in an attribute of the definition."
        )


def read(groups: Groups) -> Groups:
    values = {name: [np.asarray(v.numpy()) for v in group] for name, group in groups.items()}
    for name, group in values.items():
        if any(np.isnan(value).any() for value in group):
            raise FloatingPointError(f"The variables of {name!r} hold NaN, so they are not saved.")
    return values


def assign(groups: Groups, values: Groups) -> None:
    for name in {**groups, **values}:
        ours, theirs = ([tuple(v.shape) for v in side.get(name, ())] for side in (groups, values))
        if ours != theirs:
            raise UsageError(
                f"The saved variables do not fit this agent: {name!r} has the shapes {theirs} "
                f"there, and {ours} here."
            )
    for name, group in groups.items():
        for variable, value in zip(group, values[name], strict=True):
            variable.assign(value)
