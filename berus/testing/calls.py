"""Calls the code under test with arrays that are overwritten afterwards, and runs rules on it."""

import contextlib
import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import dm_env
import numpy as np
import tree

from berus.errors import unknown
from berus.testing.comparison import differences


def call(method: Callable[..., Any], overwrite: bool = False, **arguments: Any) -> Any:
    """Calls `method` on copies of `arguments`, in order, and fails if it changes them.

    Every leaf is passed as an array, scalars too, so that with `overwrite` it can be changed after
    the call. The result is copied before that, as a loop would have used it by then.
    """
    __tracebackhide__ = True
    given, kept = _as_arrays(arguments), _as_arrays(arguments)
    result = method(*given.values())
    for name in given:
        for difference in differences(given[name], kept[name], name):
            raise AssertionError(f"{method.__name__} changed its argument. {difference}")
    if not overwrite:
        return result
    result = copy.deepcopy(result)
    for leaf in tree.flatten(given):
        if isinstance(leaf, np.ndarray):
            leaf[...] = np.where(leaf == 1, 0, 1)
    return result


def run_rules(rules: Mapping[str, Callable[[], None]], skip: Collection[str]) -> None:
    """Runs each rule that is not in `skip`. A failure names the rule and quotes its docstring."""
    __tracebackhide__ = True
    skipped = [skip] if isinstance(skip, str) else skip
    for name in skipped:
        if name not in rules:
            raise unknown("rule", name, rules)
    for name, rule in rules.items():
        if name not in skipped:
            with context(f"The rule {name!r} is broken: {rule.__doc__}"):
                rule()


@contextlib.contextmanager
def context(line: str) -> Iterator[None]:
    """Puts `line` before the message of a failed assertion."""
    __tracebackhide__ = True
    try:
        yield
    except AssertionError as failure:
        raise AssertionError(f"{line}\n{failure}") from failure.__cause__


def _as_arrays(arguments: Mapping[str, Any]) -> dict[str, Any]:
    def converted(leaf: Any) -> Any:
        return leaf if leaf is None or isinstance(leaf, dm_env.StepType) else np.array(leaf)

    return {name: tree.map_structure(converted, value) for name, value in arguments.items()}
