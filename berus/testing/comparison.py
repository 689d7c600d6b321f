"""Compares items, and says where they first differ."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tree

from berus.layout import is_nest, keys_of, label, named_leaves, sketch

_KINDS = {"b": "booleans", "i": "integers", "u": "integers", "f": "floats"}


def assert_items_equal(
    actual: Sequence[Any], expected: Sequence[Any], *, tolerance: float = 1e-6
) -> None:
    """Raises an AssertionError that gives the item, the field and both values, if any differ.

    In `expected`, a NumPy value fixes the dtype. A Python number, or a list of them in place of an
    array, fixes only whether it holds booleans, integers or floats. A plain tuple may stand for a
    named one. Floats may differ by `tolerance`, relative or absolute.
    """
    __tracebackhide__ = True
    counts = f"Got {len(actual)} items; expected {len(expected)}."
    for index, (item, wanted) in enumerate(zip(actual, expected, strict=False)):
        found = list(differences(item, wanted, f"items[{index}]", tolerance))
        if found:
            lines = [*found, f"The whole of items[{index}]:", *_listing(item)]
            raise AssertionError("\n".join(lines + [counts] * (len(actual) != len(expected))))
    if len(actual) > len(expected):
        surplus = f"{counts} The first that was not expected is items[{len(expected)}]:"
        raise AssertionError("\n".join([surplus, *_listing(actual[len(expected)])]))
    if len(actual) < len(expected):
        missing = f"{counts} The first that is missing is items[{len(actual)}]:"
        raise AssertionError("\n".join([missing, *_listing(expected[len(actual)])]))


def differences(actual: Any, expected: Any, path: str, tolerance: float = 0) -> Iterator[str]:
    """A description of each part of `actual` that is not as in `expected`."""
    if not is_nest(actual) and (not is_nest(expected) or _is_array_literal(expected)):
        if problem := _leaf_problem(actual, expected, tolerance):
            yield f"{path} {problem}\n  got:      {_shown(actual)}\n  expected: {_shown(expected)}"
    elif _same_top_level(actual, expected):
        for key in keys_of(actual):
            yield from differences(actual[key], expected[key], path + label(actual, key), tolerance)
    else:
        yield f"{path} is {sketch(actual)}; expected {sketch(expected)}."


def as_floats(nest: Any) -> Any:
    """`nest` in float64, for comparing values whatever their dtypes."""
    return tree.map_structure(lambda leaf: np.asarray(leaf, np.float64), nest)


def _is_array_literal(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    try:
        return np.asarray(value).dtype.kind in _KINDS
    except ValueError:
        return False


def _same_top_level(actual: Any, expected: Any) -> bool:
    if not (is_nest(actual) and is_nest(expected)):
        return False
    if isinstance(actual, Mapping) != isinstance(expected, Mapping):
        return False
    if hasattr(expected, "_fields") and getattr(actual, "_fields", None) != expected._fields:
        return False
    return list(keys_of(actual)) == list(keys_of(expected))


def _leaf_problem(actual: Any, expected: Any, tolerance: float) -> str | None:
    got, wanted = np.asarray(actual), np.asarray(expected)
    if got.shape != wanted.shape:
        return f"has shape {got.shape}; expected {wanted.shape}."
    if hasattr(expected, "dtype") and got.dtype != wanted.dtype:
        return f"has dtype {got.dtype}; expected {wanted.dtype}."
    if _KINDS.get(got.dtype.kind) != _KINDS.get(wanted.dtype.kind):
        return f"has dtype {got.dtype}; expected {_KINDS.get(wanted.dtype.kind, repr(expected))}."
    if got.dtype.kind == "f":
        wrong = ~np.isclose(got, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        wrong = np.asarray(got != wanted)
    if not wrong.any():
        return None
    if not got.ndim:
        return "differs."
    where = tuple(np.argwhere(wrong)[0].tolist())
    return f"differs first at {list(where)}: {got[where]} instead of {wanted[where]}."


def _shown(value: Any) -> str:
    text = np.array2string(np.asarray(value), separator=", ", threshold=100, prefix=" " * 12)
    return f"{text} ({value.dtype})" if hasattr(value, "dtype") else text


def _listing(item: Any) -> list[str]:
    return [f"  {path.lstrip('.')} = {_shown(leaf)}" for path, leaf in named_leaves(item)]
