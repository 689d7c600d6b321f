"""Finds a definition's variables, and takes their values out and puts them back."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from berus._errors import UsageError
from berus._layout import is_nest
from berus.agents._weights import Groups, check_shapes, checked_copies
from berus.networks import PerEnvironment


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
    return checked_copies({name: [v.numpy() for v in group] for name, group in groups.items()})


def assign(groups: Groups, values: Groups) -> None:
    """What was saved for another number of environments starts afresh."""
    values = {name: _fitted(groups.get(name, ()), saved) for name, saved in values.items()}
    check_shapes(groups, values)
    for name, group in groups.items():
        for variable, value in zip(group, values[name], strict=True):
            variable.assign(value)


def _fitted(variables: Sequence[Any], saved: Sequence[Any]) -> list[Any]:
    fitted = list(saved)
    for place, (variable, value) in enumerate(zip(variables, saved, strict=False)):
        if PerEnvironment.owns(variable) and value.shape != tuple(variable.shape):
            fitted[place] = tf.zeros_like(variable)
    return fitted
