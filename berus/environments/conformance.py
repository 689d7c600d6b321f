"""Compares values with their specs field by field, and draws values that fit."""

import reprlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tree
from dm_env import specs

from berus.errors import Mismatch
from berus.layout import MAX_DEPTH, children, is_nest, keys_of, label, sketch
from berus.readings import NO_BOUND
from berus.types import NestedArray, NestedSpec


class Problem(NamedTuple):
    field: str
    rule: str
    """Tells the problems of one field apart, whatever values their texts quote."""
    text: str


def spec_problems(spec: NestedSpec, path: str, depth: int = 0) -> Iterator[Problem]:
    """Where `spec` is not a nest of specs."""
    if not is_nest(spec):
        if not isinstance(spec, specs.Array):
            yield Problem(path, "type", f"is {reprlib.repr(spec)}; expected a dm_env.specs.Array.")
    elif depth == MAX_DEPTH:
        yield Problem(path, "depth", f"is nested more than {MAX_DEPTH} levels deep.")
    else:
        try:
            keys = keys_of(spec)
        except Mismatch as error:
            yield Problem(path, "keys", error.problem)
            return
        for key in keys:
            yield from spec_problems(spec[key], path + label(spec, key), depth + 1)


def value_problems(spec: NestedSpec, value: NestedArray, path: str) -> Iterator[Problem]:
    """Every way in which `value` departs from `spec`."""
    if not is_nest(spec):
        yield from _leaf_problems(spec, value, path)
        return
    try:
        parts = dict(zip(keys_of(spec), children(value, spec), strict=True))
    except Mismatch as error:
        yield Problem(path, "structure", error.problem)
        both_dicts = hasattr(spec, "keys") and hasattr(value, "keys")
        parts = {key: value[key] for key in keys_of(spec) if key in value} if both_dicts else {}
    for key, part in parts.items():
        yield from value_problems(spec[key], part, path + label(spec, key))


def gymnasium_problems(spec: NestedSpec, value: Any, path: str) -> list[Problem]:
    """What the conversion of a Gymnasium value would hide, or would stop at.

    Gymnasium leaves the types of Python numbers and of integers open, and only the converted
    value counts from the same number as its spec.
    """
    return [
        problem
        for problem in value_problems(spec, value, path)
        if problem.rule in ("structure", "shape", "narrowing")
    ]


def _leaf_problems(spec: specs.Array, value: Any, path: str) -> Iterator[Problem]:
    try:
        array = None if value is None or hasattr(value, "keys") else np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        array = None
    if array is None:
        found = sketch(value) if is_nest(value) else reprlib.repr(value)
        yield Problem(path, "structure", f"is {found}; its spec says {spec.dtype} {spec.shape}.")
        return
    if array.shape != spec.shape:
        hint = " Is there a stray batch axis?" if array.shape == (1, *spec.shape) else ""
        yield Problem(path, "shape", f"has shape {array.shape}; its spec says {spec.shape}.{hint}")
    if array.dtype != spec.dtype and not isinstance(spec, specs.StringArray):
        text = f"has dtype {array.dtype}; its spec says {spec.dtype}. Cast it, or change the spec."
        is_floats = hasattr(value, "dtype") and array.dtype.kind == "f"
        narrows = is_floats and not np.can_cast(array.dtype, spec.dtype)
        yield Problem(path, "narrowing" if narrows else "dtype", text)
    if array.dtype.kind not in "biuf":
        return
    if (wrong := ~np.isfinite(array)).any():
        yield Problem(path, "finite", f"{_first(array, wrong)}; expected finite numbers.")
    if isinstance(spec, specs.BoundedArray) and array.shape == spec.shape:
        low, high = _bounds(spec)
        # Arithmetic that should land on a bound may round to just beyond it.
        least, most = low, high
        if spec.dtype.kind == "f":
            with np.errstate(over="ignore"):
                slack = 2 * np.finfo(spec.dtype).eps
                least, most = low - slack * np.abs(low), high + slack * np.abs(high)
        if (wrong := (array < least) | (array > most)).any():
            span = f"[{low[wrong][0]!s}, {high[wrong][0]!s}]"
            yield Problem(path, "bounds", f"{_first(array, wrong)}, outside its spec's {span}.")


def _first(array: Any, wrong: Any) -> str:
    if not array.shape:
        return f"is {array[()]!s}"
    return f"holds {array[wrong][0]!s} at {np.argwhere(wrong)[0].tolist()}"


def _bounds(spec: specs.BoundedArray) -> tuple[Any, Any]:
    return np.broadcast_to(spec.minimum, spec.shape), np.broadcast_to(spec.maximum, spec.shape)


def sample(spec: NestedSpec, random: np.random.Generator) -> NestedArray:
    """A random value that fits `spec`."""
    return tree.map_structure(lambda leaf: _sample_leaf(leaf, random), spec)


def _sample_leaf(spec: specs.Array, random: np.random.Generator) -> Any:
    if not isinstance(spec, specs.BoundedArray):
        is_float = spec.dtype.kind == "f"
        value = random.normal(size=spec.shape) if is_float else spec.generate_value()
        return np.asarray(value, spec.dtype)[()]
    low, high = _bounds(spec)
    if spec.dtype.kind != "f":
        return random.integers(low, high, spec.shape, spec.dtype, endpoint=True)[()]
    # An open side is replaced by a point 2 away from the other one.
    has_low, has_high = low > np.float64(-NO_BOUND), high < np.float64(NO_BOUND)
    start = np.where(has_low, low, np.where(has_high, high - 2, -1))
    stop = np.where(has_high, high, start + 2)
    return np.clip(random.uniform(start, stop, spec.shape), low, high).astype(spec.dtype)[()]
