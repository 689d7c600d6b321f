"""Action masks: which choices of a discrete action are legal now.

A mask is one flat vector of flags. It has those of the action's first entry, then those of its
second, and so on through the action's leaves in dm-tree's order. Continuous leaves have none.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tree
from numpy.typing import NDArray

from berus.errors import Mismatch, UsageError
from berus.specs import Array, EnvironmentSpec, has_several_agents
from berus.types import OLT, NestedArray, NestedSpec

LEGAL_ACTIONS = "legal_actions"
"""The field in which agents look for the mask."""
ACTION_MASK = "action_mask"
"""Gymnasium's name for it, in an observation or in `info`."""
ADDED_MASK = "added legal_actions"
"""The name of the spec of a `legal_actions` that is not the environment's own."""

_MOST_CHOICES = 10_000
"""An integer with a wider range than this is a quantity, not a choice."""


def is_choice(leaf: Any) -> bool:
    """Whether each entry of an array with this spec is one of a few whole numbers."""
    if hasattr(leaf, "num_values"):
        return True
    if not hasattr(leaf, "minimum") or np.dtype(leaf.dtype).kind not in "biu":
        return False
    return bool(np.max(leaf.maximum.astype(float) - leaf.minimum.astype(float)) < _MOST_CHOICES)


def choice_counts(spec: NestedSpec) -> list[int]:
    """The number of choices of each discrete entry of a value with this spec."""
    return [
        count
        for leaf in filter(is_choice, tree.flatten(spec))
        for span in [leaf.maximum.astype(np.int64) - leaf.minimum.astype(np.int64)]
        for count in np.broadcast_to(span + 1, leaf.shape).ravel().tolist()
    ]


def field_of(observation: Any, name: str) -> Any:
    """A field of a dict or of a named tuple, or None if there is no such field."""
    if isinstance(observation, Mapping):
        return observation.get(name)
    return getattr(observation, name, None)


def legal_field(observation: Any) -> Any:
    """The flag for each action in any observation's `legal_actions`; None if there are none."""
    if (legal := field_of(observation, LEGAL_ACTIONS)) is None:
        return None
    return None if (legal.shape if hasattr(legal, "shape") else [len(legal)])[-1] == 1 else legal


def mask_name(observation_spec: NestedSpec, action_spec: NestedSpec) -> str | None:
    """The field of the observation that holds a mask for these actions, if there is one."""
    size = sum(choice_counts(action_spec))
    for name in LEGAL_ACTIONS, ACTION_MASK:
        if size < 2 or (field := field_of(observation_spec, name)) is None:
            continue
        leaves = tree.flatten(field)
        # A normaliser has turned such a field into something else.
        is_signed = any(-np.inf < np.min(getattr(leaf, "minimum", 0)) < 0 for leaf in leaves)
        if sum(int(np.prod(leaf.shape)) for leaf in leaves) == size and not is_signed:
            return name
    return None


def flat_mask(mask: Any, size: int) -> NDArray[np.bool_]:
    """A new vector of `size` flags, from an array or a nest of them. With None, all are legal."""
    if mask is None:
        return np.ones(size, bool)
    if isinstance(mask, np.ndarray):
        flags = mask.ravel()
    else:
        parts = [np.ravel(part) for part in tree.flatten(mask) if part is not None]
        flags = np.concatenate([np.zeros(0, bool), *parts])
    if flags.size != size:
        raise Mismatch(
            f"has {flags.size} flags; expected {size}, one for each choice of each discrete "
            "action. To do without a mask from `info` or a method, pass --no-action-mask.",
            "The action mask",
        )
    legal = flags.astype(bool)
    if flags.dtype != bool and (odd := legal != flags).any():
        problem = f"holds {flags[odd][0]}; expected 1 for a legal choice and 0 for any other."
        raise Mismatch(problem, "The action mask")
    return legal


def by_entry(mask: NDArray[Any], counts: Sequence[int]) -> list[NDArray[np.bool_]]:
    """The flags of each entry. One with no legal choice, as at the end of a game, has all."""
    parts = np.split(np.asarray(mask, bool), np.cumsum(counts[:-1], dtype=int))
    return [part if part.any() else ~part for part in parts]


def with_legal_actions(observation: Any, legal: Any) -> dict[str, Any]:
    """An observation, or its spec, with the further field `legal_actions`."""
    if isinstance(observation, Mapping) and all(isinstance(key, str) for key in observation):
        return {**observation, LEGAL_ACTIONS: legal}
    return {"observation": observation, LEGAL_ACTIONS: legal}


def spec_with_mask(observation_spec: NestedSpec, action_spec: NestedSpec) -> dict[str, Any]:
    """The spec of observations to which a mask from elsewhere has been added."""
    if has_several_agents(EnvironmentSpec(observation_spec, action_spec, None, None)):
        return {name: _with_all_flags(x, action_spec[name]) for name, x in observation_spec.items()}
    if not (size := sum(choice_counts(action_spec))):
        raise UsageError("An action mask needs discrete actions, and this environment has none.")
    return with_legal_actions(observation_spec, Array([size], bool, ADDED_MASK))


def _with_all_flags(spec: OLT, action_spec: NestedSpec) -> OLT:
    """An agent whose one flag only says whether it acts gets a flag for each choice."""
    size = sum(choice_counts(action_spec))
    if size < 2 or spec.legal_actions.shape != (1,):
        return spec
    return spec._replace(legal_actions=Array([size], bool, ADDED_MASK))


def without_legal_actions(observation: Any) -> Any:
    """Undoes `with_legal_actions`. An observation that lacks the field stays as it is."""
    if not isinstance(observation, Mapping) or LEGAL_ACTIONS not in observation:
        return observation
    rest = {key: part for key, part in observation.items() if key != LEGAL_ACTIONS}
    return rest["observation"] if list(rest) == ["observation"] else rest


def make_legal(
    action: NestedArray, spec: NestedSpec, mask: NDArray[Any], rng: np.random.Generator
) -> NestedArray:
    """`action`, with each illegal entry replaced by a uniform choice among the legal ones."""
    if getattr(spec, "num_values", None) == len(mask) and mask[action]:
        return action
    if not (counts := choice_counts(spec)):
        return action
    flags, leaves = iter(by_entry(flat_mask(np.asarray(mask, bool), sum(counts)), counts)), []
    for leaf, value in zip(tree.flatten(spec), tree.flatten(action), strict=True):
        if is_choice(leaf):
            low = leaf.minimum.astype(np.int64)
            chosen = [
                index if legal[index] else rng.choice(np.flatnonzero(legal))
                for index, legal in zip(np.ravel(value - low), flags, strict=False)
            ]
            value = (np.reshape(chosen, leaf.shape) + low).astype(leaf.dtype)[()]
        leaves.append(value)
    return tree.unflatten_as(spec, leaves)
