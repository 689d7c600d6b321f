"""Finds a definition's weights, takes their values out and puts them back."""

import collections
import copy
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from berus.errors import UsageError

Groups: TypeAlias = Mapping[str, Sequence[Any]]
"""Weights, or their values, by the name of what holds them.

A weight is a TensorFlow variable, a NumPy array or a dict.
"""


def find_weights(definition: Any) -> Groups:
    """By attribute: the variables of a TensorFlow agent, or the arrays and dicts of any other."""
    attributes = vars(definition).items()
    if not definition.uses_tensorflow:
        return {name: [x] for name, x in attributes if isinstance(x, np.ndarray | dict)}
    from berus.networks import variables_of

    return {name: found for name, value in attributes if (found := variables_of(value))}


def get_weights(groups: Groups) -> Groups:
    """Copies of the values. It refuses NaN, which must never reach a checkpoint."""
    values = {name: list(map(_value_of, group)) for name, group in groups.items()}
    for name, group in values.items():
        if has_nan(group):
            raise FloatingPointError(f"The variables of {name!r} hold NaN, so they are not saved.")
    return values


def has_nan(values: Any) -> bool:
    """In any array or number of a nest."""
    return any(np.any(leaf != leaf) for leaf in _leaves(values))


def set_weights(groups: Groups, values: Groups) -> None:
    """Changes the weights in place. What was saved for another number of environments is zeroed."""
    values = {name: _fitted(groups.get(name, ()), saved) for name, saved in values.items()}
    for name in {**groups, **values}:
        ours, theirs = (list(map(_shape_of, side.get(name, ()))) for side in (groups, values))
        if ours != theirs:
            raise UsageError(
                f"The saved variables do not fit this agent: {name!r} has the shapes {theirs} "
                f"there, and {ours} here."
            )
    for name, group in groups.items():
        for weight, value in zip(group, values[name], strict=True):
            if isinstance(weight, dict):
                _refilled(weight, copy.deepcopy(value), {})
            elif isinstance(weight, np.ndarray):
                weight[...] = value
            else:
                weight.assign(value)


def require_attributes(definition: Any, variables: Sequence[Any]) -> None:
    """A checkpoint would leave out, without a word, any variable that no attribute leads to."""
    saved = {id(weight) for group in find_weights(definition).values() for weight in group}
    if lost := [variable.name for variable in variables if id(variable) not in saved]:
        raise UsageError(
            f"{type(definition).__name__} uses the variable {lost[0]}, which a checkpoint would "
            "miss. Keep it, or the Sonnet module that owns it, in an attribute of the definition."
        )


def _refilled(ours: Any, saved: Any, used: dict[int, Any]) -> Any:
    """`ours` with the content of `saved` if that fits into it, and otherwise `saved`.

    A policy may hold a part of a dict, and a file does not say which parts were defaultdicts. An
    object that stands under several keys is `used` for only one of them.
    """
    if id(ours) in used:
        return saved
    if isinstance(ours, dict) and isinstance(saved, dict):
        used[id(ours)], parts = ours, dict(ours)
        make_part = ours.default_factory if isinstance(ours, collections.defaultdict) else None
        ours.clear()
        for key, value in saved.items():
            if key not in parts and make_part is not None and isinstance(value, dict):
                parts[key] = make_part()
            ours[key] = _refilled(parts.get(key), value, used)
    elif isinstance(ours, list) and isinstance(saved, list):
        used[id(ours)], parts = ours, dict(enumerate(ours))
        ours[:] = [_refilled(parts.get(i), value, used) for i, value in enumerate(saved)]
    elif (
        isinstance(ours, np.ndarray)
        and isinstance(saved, np.ndarray)
        and (ours.shape, ours.dtype, ours.flags.writeable) == (saved.shape, saved.dtype, True)
    ):
        used[id(ours)], ours[...] = ours, saved
    else:
        return saved
    return ours


def _value_of(weight: Any) -> Any:
    if isinstance(weight, dict):
        return copy.deepcopy(dict(weight))
    return np.array(weight if isinstance(weight, np.ndarray) else weight.numpy())


def _leaves(value: Any) -> list[Any]:
    """Unlike `tree.flatten`, it takes dicts whose keys cannot be sorted."""
    if not isinstance(value, dict | list | tuple):
        return [value]
    parts = value.values() if isinstance(value, dict) else value
    return [leaf for part in parts for leaf in _leaves(part)]


def _shape_of(weight: Any) -> Any:
    return "a dict" if isinstance(weight, dict) else tuple(weight.shape)


def _fitted(weights: Sequence[Any], saved: Sequence[Any]) -> list[Any]:
    fitted = list(saved)
    for index, (weight, value) in enumerate(zip(weights, saved, strict=False)):
        if not isinstance(weight, np.ndarray | dict) and _shape_of(value) != _shape_of(weight):
            from berus.networks import PerEnvironment

            if PerEnvironment.owns(weight):
                fitted[index] = np.zeros(weight.shape, weight.dtype.as_numpy_dtype)
    return fitted
