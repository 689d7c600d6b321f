"""Pairs the leaves of a value with those of its spec."""

import collections
import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tree
from dm_env import specs

from berus.types import NestedArray, NestedSpec

IMMUTABLE = frozenset({type(None), *np.ScalarType} - {memoryview, np.void})


def leaves_for(spec: NestedSpec, value: NestedArray) -> list[Any]:
    """The part of `value` for each leaf of `spec`.

    One number stands for every leaf, as the discount of `dm_env.termination` does.
    """
    if isinstance(spec, specs.Array):
        return [value]
    if tree.is_nested(spec) and not tree.is_nested(value):
        return [np.full(leaf.shape, value) for leaf in tree.flatten(spec)]
    return list(tree.flatten_up_to(spec, value, check_types=False))


def map_leaves(
    function: Callable[[specs.Array, Any], Any], spec: NestedSpec, value: NestedArray
) -> NestedArray:
    """Applies `function(leaf_spec, leaf)` throughout `value`. None, a first reward, stays None."""
    if value is None:
        return None
    if isinstance(spec, specs.Array):
        return function(spec, value)
    return tree.unflatten_as(spec, list(map(function, tree.flatten(spec), leaves_for(spec, value))))


def as_spec(spec: NestedSpec, leaves: Iterable[Any]) -> NestedArray:
    """Copies of `leaves` in the structure and the dtypes of `spec`."""
    pairs = zip(leaves, tree.flatten(spec), strict=True)
    return tree.unflatten_as(spec, [np.array(value, leaf.dtype)[()] for value, leaf in pairs])


def float_dtype(spec: specs.Array) -> Any:
    """The dtype of `spec` if it holds fractions, or else float64."""
    return spec.dtype if spec.dtype.kind == "f" else np.dtype(np.float64)


def placeholder(spec: specs.Array) -> Any:
    """A value that fits: the lower bound where that is finite, or else zero or the upper bound."""
    if not isinstance(spec, specs.BoundedArray):
        return np.zeros(spec.shape, spec.dtype)
    value = np.where(np.isfinite(spec.minimum), spec.minimum, np.minimum(spec.maximum, 0))
    return np.full(spec.shape, value, spec.dtype)


def snapshot(value: NestedArray) -> NestedArray:
    """A copy that later changes to `value` do not reach. Quick for arrays, numbers and dicts."""
    kind = type(value)
    if kind is np.ndarray:
        return value.copy()
    if kind in IMMUTABLE:
        return value
    if kind in (dict, collections.OrderedDict):
        return kind({key: snapshot(part) for key, part in value.items()})
    if isinstance(value, tuple) and (kind is tuple or hasattr(kind, "_fields")):
        return tuple.__new__(kind, map(snapshot, value))
    return copy.deepcopy(value)
