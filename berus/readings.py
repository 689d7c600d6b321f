"""How the built-in networks read each field of an observation, and each continuous action.

A reading follows from the field's shape wherever it can, since people choose dtypes and bounds
freely. `read_as` overrules it.
"""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import tree

from berus.errors import UsageError, unknown
from berus.layout import named_leaves
from berus.masks import ACTION_MASK, ADDED_MASK, choice_counts, field_of, is_choice, mask_name
from berus.specs import Array, BoundedArray, EnvironmentSpec
from berus.types import NestedSpec

__all__ = ["Reading", "read_as", "reading_of", "working_bounds"]

NO_BOUND = 1e9
"""Simulators write "unbounded" as a huge number, as MuJoCo does with 1e10."""
MOST_ONE_HOT = 10_000
"""A MultiDiscrete with more choices than this in all is read as numbers."""
VERSION_1 = "v1"
"""The reading of a run that stored none, which its weights were trained for."""
LEFT_OUT = "left out"
"""The reading of an added mask, for weights that were trained without it."""

_LAYOUT = re.compile("C*HWC*")
_SMALLEST_IMAGE = 8
_SMALLEST_GREY = 16
_SMALLEST_FLOAT_GREY = 51
"""Two axes of floats are more often a table than a picture, as are bsuite's, of up to 50 by 50."""
_KERNEL = 3
_MEANINGS = {
    "numbers": "flattened",
    "scaled": "flattened, and scaled down if it holds whole numbers",
    "one_hot": "each entry one-hot",
    "mask": "obeyed, and flattened",
    "text": "left out",
    "bounded": "the policy's range is stretched to the bounds",
    "unbounded": "the policy works in units of 1 where there is no bound",
}


class Reading(NamedTuple):
    """What a network does with one field of an observation."""

    one_hot: bool = False
    layout: str | None = None
    """For an image, a letter for each axis: H, W, or C for channels and stacked frames."""
    scale: Literal["none", "seen", "bytes"] = "none"
    """It is divided by a number that follows from the values seen so far, or by 255."""
    standardize: bool = False
    """Whether an agent that normalises its observations does so with this field."""


def reading_of(leaf: Any) -> Reading:
    """How to read a field with this spec."""
    name, kind = name_of(leaf), np.dtype(leaf.dtype).kind
    if name == VERSION_1:
        is_image = len(leaf.shape) == 3 and min(leaf.shape[:2]) >= _SMALLEST_IMAGE
        scale: Any = "bytes" if spans_bytes(leaf) else "none"
        return Reading(False, "HWC" if is_image else None, scale, kind == "f")
    if name == "one_hot":
        return Reading(one_hot=True)
    is_image, is_number = bool(_LAYOUT.fullmatch(name)), kind != "b"
    scale = "seen" if is_number and (is_image or name == "scaled") else "none"
    # The channels of a float image are often quantities, each with an offset of its own.
    standardize = kind == "f" or (is_number and not is_image)
    return Reading(False, name if is_image else None, scale, standardize)


def read_as(leaf: Array, name: str) -> Array:
    """The same spec, marked to be read as "numbers", "scaled", "one_hot" or a layout like "CHW"."""
    _check(leaf, name, leaf.name or "This field")
    return with_mark(leaf, name)


def as_choices(leaf: BoundedArray) -> Array:
    """The spec of a MultiDiscrete: it is read as one-hot, unless that would be too wide."""
    return with_mark(leaf, "one_hot") if _fits_one_hot(leaf) else leaf


def name_of(leaf: Any) -> str:
    """The name of the reading of a field of an observation."""
    if name := getattr(leaf, "read_as", None):
        return str(name)
    if hasattr(leaf, "num_values"):
        return "one_hot"
    dtype, shape = np.dtype(leaf.dtype), tuple(leaf.shape)
    if dtype.kind in "OSU":
        return "text"
    if len(shape) == 2:
        if min(shape) >= (_SMALLEST_FLOAT_GREY if dtype.kind == "f" else _SMALLEST_GREY):
            return "HW"
    elif len(shape) > 2 and (layout := _layout(shape)):
        return layout
    return "scaled" if _may_need_scaling(leaf) else "numbers"


def spans_bytes(leaf: Any) -> bool:
    return bool(leaf.dtype == np.uint8 and np.max(getattr(leaf, "maximum", 255)) == 255)


def working_bounds(leaf: Any) -> tuple[Any, Any]:
    """The bounds of a continuous action, with infinity for one that is as good as none."""
    low, high = getattr(leaf, "minimum", -np.inf), getattr(leaf, "maximum", np.inf)
    if getattr(leaf, "read_as", None) == "bounded":
        return low, high
    low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
    low, high = np.where(low > -NO_BOUND, low, -np.inf), np.where(high < NO_BOUND, high, np.inf)
    return low.astype(leaf.dtype), high.astype(leaf.dtype)


def is_unbounded(leaf: Any) -> bool:
    return not all(np.isfinite(bound).all() for bound in working_bounds(leaf))


def readings_of(spec: EnvironmentSpec) -> dict[str, str]:
    """The name of the reading of each observation field and each continuous action, by path."""
    names = {path: name_of(leaf) for path, leaf in named_leaves(spec.observations, "observation")}
    if mask := _unmarked_mask(spec):
        prefixes = f"observation[{mask!r}]", f"observation.{mask}"
        names |= {path: "mask" for path in names if path.startswith(prefixes)}
    for path, leaf in named_leaves(spec.actions, "action"):
        if leaf.dtype.kind == "f":
            names[path] = "unbounded" if is_unbounded(leaf) else "bounded"
    return names


def obeys_action_mask(spec: EnvironmentSpec) -> bool:
    """Whether the observation has an `action_mask` that is not to be read as something else."""
    return _unmarked_mask(spec) == ACTION_MASK


def version_1_readings(spec: EnvironmentSpec) -> dict[str, str]:
    """What `readings_of` would have given for a run that stored none."""
    observations = named_leaves(spec.observations, "observation")
    names = {
        path: LEFT_OUT if leaf.name == ADDED_MASK else VERSION_1
        for path, leaf in observations
        if not hasattr(leaf, "num_values") and name_of(leaf) != "text"
    }
    for path, leaf in named_leaves(spec.actions, "action"):
        if leaf.dtype.kind == "f" and _has_bounds(leaf):
            names[path] = "bounded"
    return names


def with_readings(spec: EnvironmentSpec, names: Mapping[str, str]) -> EnvironmentSpec:
    """`spec` with the fields at these paths marked. Paths that it lacks are ignored."""
    present = readings_of(spec)

    def marked(path: str, leaf: Array) -> Array:
        if (name := names.get(path)) is None or name in ("mask", "text", present.get(path)):
            return leaf
        if name not in (VERSION_1, LEFT_OUT, "bounded", "unbounded"):
            _check(leaf, name, path)
        return with_mark(leaf, name)

    def all_marked(nest: NestedSpec, root: str) -> NestedSpec:
        return tree.unflatten_as(nest, [marked(*pair) for pair in named_leaves(nest, root)])

    return spec._replace(
        observations=all_marked(spec.observations, "observation"),
        actions=all_marked(spec.actions, "action"),
    )


def checked_readings(spec: EnvironmentSpec, asked: Mapping[str, str]) -> dict[str, str]:
    """A user's choices by full path. A field may be named as `camera` or `arm.camera`, too."""
    if not isinstance(asked, Mapping):
        raise UsageError(f"read is {asked!r}, but it must map fields to readings.")
    present = readings_of(spec)
    nests = {"observation": spec.observations, "action": spec.actions}
    leaves = {path: leaf for root in nests for path, leaf in named_leaves(nests[root], root)}
    short = {_dotted(path).removeprefix("observation."): path for path in present}
    paths = {**short, **{_dotted(path): path for path in present}}
    if "observation.observation" in paths and "observation" not in present:
        paths["observation"] = paths["observation.observation"]
    names = {}
    for field, name in asked.items():
        if (path := field if field in present else paths.get(field)) is None:
            raise unknown("field", str(field), short)
        name = name.upper() if _LAYOUT.fullmatch(str(name).upper()) else name
        if name != present[path]:
            (_check_action if path.startswith("action") else _check)(leaves[path], name, path)
        names[path] = name
    return names


def describe(name: str, leaf: Any) -> str:
    """A reading's name, and what it means for this field."""
    if not _LAYOUT.fullmatch(name):
        return f"{name}: {_MEANINGS[name]}"
    height, width = leaf.shape[name.index("H")], leaf.shape[name.index("W")]
    channels = int(np.prod(leaf.shape)) // (height * width)
    return f"{name}: convolved as {height} x {width} with {channels} channel{'s' * (channels > 1)}"


def _unmarked_mask(spec: EnvironmentSpec) -> str | None:
    if (name := mask_name(spec.observations, spec.actions)) is None:
        return None
    # Every MultiDiscrete is marked as one-hot, and a mask may well be one.
    leaves = tree.flatten(field_of(spec.observations, name))
    return name if all(getattr(x, "read_as", "one_hot") == "one_hot" for x in leaves) else None


def _may_need_scaling(leaf: Any) -> bool:
    """Scaling changes only whole numbers beyond 1. Looking for them would slow every other task."""
    kind = np.dtype(leaf.dtype).kind
    if kind == "b" or not np.prod(leaf.shape):
        return False
    low, high = np.min(getattr(leaf, "minimum", -np.inf)), np.max(getattr(leaf, "maximum", np.inf))
    if low >= -1 and high <= 1:
        return False
    return kind != "f" or len(leaf.shape) > 2 or bool(low >= 0)


def _layout(shape: tuple[int, ...]) -> str | None:
    """The picture is the pair of neighbouring axes that is square, or else the largest."""
    pairs = [(shape[at], shape[at + 1]) for at in range(len(shape) - 1)]
    fitting = [at for at, pair in enumerate(pairs) if min(pair) >= _SMALLEST_IMAGE]
    if not fitting:
        return None
    at = max(fitting, key=lambda at: (pairs[at][0] == pairs[at][1], min(pairs[at])))
    return "C" * at + "HW" + "C" * (len(shape) - at - 2)


def _dotted(path: str) -> str:
    return re.sub(r"\[['\"]?(.*?)['\"]?\]", r".\1", path)


def _has_bounds(leaf: Any) -> bool:
    return hasattr(leaf, "minimum") and all(
        np.isfinite(x).all() for x in (leaf.minimum, leaf.maximum)
    )


def _fits_one_hot(leaf: Array) -> bool:
    return (
        bool(np.prod(leaf.shape)) and is_choice(leaf) and sum(choice_counts(leaf)) <= MOST_ONE_HOT
    )


def _check(leaf: Array, name: str, path: str) -> None:
    if name_of(leaf) == "text":
        raise UsageError(f"{path} is text, which can only be left out. Encode it in a wrapper.")
    if _LAYOUT.fullmatch(str(name)):
        fits = len(name) == len(leaf.shape)
        if not fits or min(leaf.shape[name.index(axis)] for axis in "HW") < _KERNEL:
            raise UsageError(
                f"{path} has shape {leaf.shape}, so it cannot be read as {name}. A layout has one "
                f"letter for each axis, and H and W must be at least {_KERNEL} long."
            )
    elif name not in ("numbers", "scaled", "one_hot"):
        raise unknown("reading", str(name), ["numbers", "scaled", "one_hot", "HW", "HWC", "CHW"])
    elif name == "one_hot" and not _fits_one_hot(leaf):
        raise UsageError(
            f"{path} cannot be read as one_hot. That needs whole numbers with bounds, and at most "
            f"{MOST_ONE_HOT:,} choices in all."
        )


def _check_action(leaf: Array, name: str, path: str) -> None:
    if name != "bounded" or not _has_bounds(leaf):
        raise UsageError(
            f"{path} cannot be read as {name}. An action can only be read as bounded, if its "
            "bounds are finite. To change those, wrap the environment."
        )


def with_mark(leaf: Array, name: str) -> Array:
    """`read_as` for a name that is known to fit."""
    if isinstance(leaf, BoundedArray):
        if name == "one_hot" and hasattr(leaf, "num_values"):
            return leaf
        bounds = leaf.minimum, leaf.maximum
        return _MarkedBoundedArray(leaf.shape, leaf.dtype, *bounds, leaf.name, name)
    return _MarkedArray(leaf.shape, leaf.dtype, leaf.name, name)


class _MarkedArray(Array):
    def __init__(self, shape: Any, dtype: Any, name: str | None, read_as: str) -> None:
        super().__init__(shape, dtype, name)
        self.read_as = read_as

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (*super().__reduce__()[1], self.read_as)


class _MarkedBoundedArray(BoundedArray):
    def __init__(
        self, shape: Any, dtype: Any, minimum: Any, maximum: Any, name: str | None, read_as: str
    ) -> None:
        super().__init__(shape, dtype, minimum, maximum, name)
        self.read_as = read_as

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (*super().__reduce__()[1], self.read_as)
