"""Compares and merges states in the plain form that `StateCodec` gives them."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from berus.agents.runtime.state_leaves import GENERATORS, TAG, TENSORS
from berus.errors import UsageError


def differences(ours: Any, theirs: Any, path: str) -> Iterator[str]:
    """The paths at which two pieces of plain data differ, bit for bit."""
    if type(ours) is not type(theirs):
        yield path
    elif (parts := _paired(ours, theirs, path)) is not None:
        if len(parts) != len(ours) or len(parts) != len(theirs):
            yield path
        for at, (mine, other) in parts.items():
            yield from differences(mine, other, at[0])
    elif isinstance(ours, np.ndarray | np.generic):
        if (ours.shape, ours.dtype, ours.tobytes()) != (
            theirs.shape,
            theirs.dtype,
            theirs.tobytes(),
        ):
            yield path
    elif repr(ours) != repr(theirs):
        yield path


def with_generators_of(fresh: Any, saved: Any) -> Any:
    """The encoded state `saved`, with the random generators of `fresh`."""
    return _merged(saved, fresh, "", lambda node, _, __: node.get(TAG) in GENERATORS)


def for_fine_tuning(saved: Any, fresh: Any, path: str) -> Any:
    """The encoded state `saved`, with the optimisers and random generators of `fresh`."""
    return _merged(saved, fresh, path, _starts_anew)


def _merged(saved: Any, fresh: Any, path: str, takes_fresh: Callable[[Any, Any, str], bool]) -> Any:
    """`saved`, but for the dicts of which `takes_fresh(saved, fresh, path)` is true."""
    if type(saved) is not type(fresh) or (parts := _paired(saved, fresh, path)) is None:
        return saved
    if type(saved) is dict and takes_fresh(saved, fresh, path):
        return fresh
    merged = {key: _merged(*pair, at, takes_fresh) for (at, key), pair in parts.items()}
    if type(saved) is dict:
        return saved | merged
    return type(saved)(merged.values()) if len(saved) == len(fresh) else saved


def _starts_anew(saved: Mapping[str, Any], fresh: Mapping[str, Any], path: str) -> bool:
    """Whether fine-tuning drops this node. A tensor that it keeps must fit."""
    if saved.get(TAG) in GENERATORS or _is_optimizer(saved, path):
        return True
    are_tensors = saved.get(TAG) in TENSORS and fresh.get(TAG) in TENSORS
    if are_tensors and (there := saved["array"].shape) != (here := fresh["array"].shape):
        raise UsageError(
            f"The saved weights do not fit this agent: {path} has the shape {there} there, and "
            f"{here} here."
        )
    return False


def _is_optimizer(node: Mapping[str, Any], path: str) -> bool:
    """The state of a PyTorch optimiser or schedule, or of Optax's, which Flax's NNX takes apart."""
    if node.get(TAG) == "object":
        module, _, name = node["class"].split()[0].partition(":")
        if module.startswith("optax.") and name.endswith("State"):
            return True
    is_torch = node.keys() == {"state", "param_groups"} or node.keys() >= {"last_epoch", "_last_lr"}
    return is_torch or re.search(r"\bopt_state\W*$", path) is not None


def _paired(ours: Any, theirs: Any, path: str) -> dict[tuple[str, Any], tuple[Any, Any]] | None:
    """The parts that both have, by the user's path to them and their key. None for a leaf."""
    if type(ours) is dict:
        shared = [key for key in ours if key in theirs]
        if TAG in ours:
            return {(path, key): (ours[key], theirs[key]) for key in shared}
        return {(f"{path}[{key!r}]", key): (ours[key], theirs[key]) for key in shared}
    if type(ours) in (list, tuple):
        return {(f"{path}[{i}]", i): pair for i, pair in enumerate(zip(ours, theirs, strict=False))}
    return None
