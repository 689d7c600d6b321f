"""Checks a dataset against an environment's specs, and gives it their structure and dtypes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from berus.datasets.dataset import Dataset
from berus.errors import UsageError
from berus.layout import named_leaves, unpacker
from berus.masks import ADDED_MASK, LEGAL_ACTIONS, field_of, with_legal_actions
from berus.readings import reading_of
from berus.specs import EnvironmentSpec
from berus.types import NestedArray, NestedSpec

_SLACK = 1e-5
"""A continuous action may be outside its bounds by this share of their size, from rounding."""


def fitted(dataset: Dataset, spec: EnvironmentSpec) -> Dataset:
    """Raises UsageError, naming the field, unless an environment of that spec could have made it.

    Where the spec has a mask from `info` and the data has none, every action counts as legal.
    """
    rows, mask = dataset.rows, field_of(spec.observations, LEGAL_ACTIONS)
    observation = rows.observation
    if getattr(mask, "name", None) == ADDED_MASK and field_of(observation, LEGAL_ACTIONS) is None:
        flags = np.broadcast_to(True, (sum(dataset.lengths), *mask.shape))
        observation = with_legal_actions(observation, flags)
    rows = rows._replace(
        observation=_field(dataset, "observation", observation, spec.observations),
        action=_field(dataset, "action", rows.action, spec.actions),
        reward=_field(dataset, "reward", rows.reward, spec.rewards),
        discount=_field(dataset, "discount", rows.discount, spec.discounts),
        extras=(),
    )
    return dataclasses.replace(dataset, rows=rows, spec=spec)


def _field(dataset: Dataset, name: str, values: NestedArray, spec: NestedSpec) -> NestedArray:
    found = dict(named_leaves(_plain(values), name))
    wanted = dict(named_leaves(_plain(spec), name))
    for path in [*wanted, *found]:
        if path not in found or path not in wanted:
            raise _misfit(dataset, f"it has {', '.join(found)}; expected {', '.join(wanted)}")
    arrays = [_leaf(dataset, path, found[path], leaf) for path, leaf in wanted.items()]
    return unpacker(spec)(arrays)


def _leaf(dataset: Dataset, path: str, array: Any, spec: Any) -> Any:
    if path in ("reward", "discount") and {array.shape[1:], spec.shape} <= {(), (1,)}:
        array = array.reshape(-1, *spec.shape)
    if array.shape[1:] != spec.shape:
        raise _misfit(dataset, f"{path} has shape {array.shape[1:]}; expected {spec.shape}")
    if spec.dtype.kind not in "biuf":
        return array
    if array.dtype.kind not in "biuf":
        raise _misfit(dataset, f"{path} holds {array.dtype}; expected {spec.dtype}")

    def require(is_right: Any, expected: str) -> None:
        wrong = ~np.broadcast_to(is_right, array.shape)
        if not path.startswith("observation"):
            wrong[dataset.final_rows] = False
        if wrong.any():
            row, *at = np.unravel_index(wrong.argmax(), wrong.shape)
            episode = int(np.searchsorted(dataset.final_rows, row))
            where = f"at step {row - sum(dataset.lengths[:episode])} of episode {episode}"
            value = f"{path}{list(map(int, at)) or ''} is {array[(row, *at)]}"
            raise _misfit(dataset, f"{value} {where}; expected {expected}")

    with np.errstate(all="ignore"):
        result = array.astype(spec.dtype, copy=False)
        if spec.dtype.kind == "f":
            require(np.isfinite(result), "a finite number")
        elif result is not array:
            require(result == array, f"a value of {spec.dtype}")
        # Environments often go beyond the bounds that they state for other fields.
        if hasattr(spec, "minimum") and (path.startswith("action") or reading_of(spec).one_hot):
            low, high = spec.minimum, spec.maximum
            size = np.nan_to_num(np.maximum(abs(low), abs(high)), posinf=0)
            slack = _SLACK * size if spec.dtype.kind == "f" else 0
            require((low - slack <= result) & (result <= high + slack), f"from {low} to {high}")
    return result


def _plain(nest: Any) -> Any:
    """With tuples for named tuples and lists, as Minari has them."""
    if isinstance(nest, Mapping):
        return {key: _plain(part) for key, part in nest.items()}
    return tuple(map(_plain, nest)) if isinstance(nest, tuple | list) else nest


def _misfit(dataset: Dataset, problem: str) -> UsageError:
    return UsageError(f"The environment does not fit {dataset.name}: {problem}.")
