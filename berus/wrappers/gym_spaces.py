"""Gymnasium's spaces as dm_env's specs and back, with the values that they describe."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tree
from dm_env import specs
from gymnasium import spaces

from berus.errors import Mismatch, UsageError
from berus.layout import MAX_DEPTH, Layout, is_nest, keys_of, label, named_leaves
from berus.readings import as_choices
from berus.types import NestedArray, NestedSpec

Space = spaces.Space[Any]


class Translation:
    """A spec, the space that matches it, and copies of values from either form into the other."""

    def __init__(self, name: str, spec: NestedSpec, space: Space) -> None:
        self.spec, self.space = spec, space
        self._name = name
        nest = _as_nest(space)
        self._spec_layout = Layout.of_spec(spec)
        self._space_layout = Layout.of_spec(nest)
        pairs = list(zip(named_leaves(spec), named_leaves(nest), strict=True))
        self._offsets = [_offset(leaf, part) for (_, leaf), (_, part) in pairs]
        self.starts = [(x, n) for x, n in zip(tree.flatten(spec), self._offsets, strict=True) if n]
        """Each leaf of the spec that counts from 0 where its Discrete does not, and that start."""
        to_spec = [_spec_leaf(path, leaf, part) for (path, leaf), (_, part) in pairs]
        to_space = [_space_leaf(path, leaf, part) for (path, leaf), (_, part) in pairs]
        self.from_gymnasium = _converter(name, self._space_layout, to_spec, self._spec_layout)
        self.to_gymnasium = _converter(name, self._spec_layout, to_space, self._space_layout)

    def __reduce__(self) -> tuple[Any, ...]:
        return Translation, (self._name, self.spec, self.space)

    @classmethod
    def of_space(cls, name: str, space: Space) -> "Translation":
        return cls(name, _spec_of(space, name, 0), space)

    @classmethod
    def of_spec(cls, name: str, spec: NestedSpec) -> "Translation":
        return cls(name, spec, _space_of(spec, name, 0, choices=name == "action"))

    def rows_from_gymnasium(self, rows: Any) -> NestedArray:
        """For many values at once, along a first axis. They are not checked."""
        pairs = zip(tree.flatten(rows), self._offsets, strict=True)
        return self._spec_layout.unpack([x - offset if offset else x for x, offset in pairs])

    def rows_to_gymnasium(self, rows: NestedArray) -> Any:
        """The inverse of `rows_from_gymnasium`."""
        parts = zip(tree.flatten(rows), self._offsets, self._space_layout.leaves, strict=True)
        arrays = [np.asarray(x + n if n else x, leaf.dtype) for x, n, leaf in parts]
        return self._space_layout.unpack(arrays)


def _converter(
    name: str, source: Layout, converters: list[Callable[[Any], Any]], target: Layout
) -> Callable[[Any], Any]:
    pack, only = source.pack, None if is_nest(source.spec) else converters[0]

    def convert(value: Any) -> Any:
        try:
            if only is not None:
                return only(pack(value)[0])
            return target.unpack([own(x) for own, x in zip(converters, pack(value), strict=True)])
        except Mismatch as error:
            raise error.within(name) from None

    return convert


def text_fields(space: Space, path: str, depth: int = 0) -> list[str]:
    """The paths of the fields of a Dict or a Tuple that hold only text."""
    _check_depth(path, depth)
    return [
        found
        for key, part in _parts(space)
        for at in [f"{path}[{key!r}]"]
        for found in ([at] if _is_text(part) else text_fields(part, at, depth + 1))
    ]


def space_without_text(space: Space) -> Space:
    kept = {key: space_without_text(part) for key, part in _parts(space) if not _is_text(part)}
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(kept.values())
    return spaces.Dict(kept) if isinstance(space, spaces.Dict) else space


def value_without_text(space: Space | None, value: Any) -> Any:
    """A value that does not have the space's structure stays as it is, to be refused later."""
    parts = dict(_parts(space))
    if isinstance(space, spaces.Dict) and isinstance(value, Mapping):
        kept = [key for key in value if not _is_text(parts.get(key))]
        return {key: value_without_text(parts.get(key), value[key]) for key in kept}
    if isinstance(space, spaces.Tuple) and is_nest(value) and len(value) == len(parts):
        pairs = zip(space, value, strict=True)
        return tuple(value_without_text(part, own) for part, own in pairs if not _is_text(part))
    return value


def _parts(space: Space | None) -> list[tuple[Any, Space]]:
    if isinstance(space, spaces.Dict):
        return list(space.items())
    return list(enumerate(space)) if isinstance(space, spaces.Tuple) else []


def _is_text(space: Space | None) -> bool:
    if parts := _parts(space):
        return all(_is_text(part) for _, part in parts)
    return getattr(getattr(space, "dtype", None), "kind", None) in ("S", "U")


def _spec_leaf(path: str, spec: specs.Array, space: Space) -> Callable[[Any], Any]:
    if spec.shape:
        return _as_dtype(spec.dtype)
    offset, scalar = _offset(spec, space), spec.dtype.type
    if not offset:
        return scalar  # type: ignore[no-any-return]
    low, high = int(spec.minimum) + offset, int(spec.maximum) + offset

    def shifted(number: int) -> Any:
        """Past this point, an error could only quote a number that the user never saw."""
        if not low <= number <= high:
            raise Mismatch(f"is {number}, but its values go from {low} to {high}.", path)
        return scalar(number - offset)

    return shifted


def _space_leaf(path: str, spec: specs.Array, space: Space) -> Callable[[Any], Any]:
    if not isinstance(space, spaces.Discrete):
        return _as_dtype(space.dtype)
    offset, low, high = _offset(spec, space), int(spec.minimum), int(spec.maximum)

    def choice(number: int) -> int:
        if not low <= number <= high:
            raise Mismatch(f"is {number}; expected a whole number from {low} to {high}.", path)
        return number + offset

    return choice


def _as_dtype(dtype: Any) -> Callable[[Any], Any]:
    return lambda x: x if type(x) is np.ndarray and x.dtype is dtype else np.asarray(x, dtype)


def _offset(spec: specs.Array, space: Space) -> int:
    """A DiscreteArray counts from 0, wherever its Discrete starts."""
    return int(space.start) - int(spec.minimum) if isinstance(space, spaces.Discrete) else 0


def _as_nest(space: Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _as_nest(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_as_nest, space))
    return space


def _spec_of(space: Space, path: str, depth: int) -> NestedSpec:
    _check_depth(path, depth)
    if isinstance(space, spaces.Dict):
        return {key: _spec_of(part, f"{path}[{key!r}]", depth + 1) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_spec_of(part, f"{path}[{i}]", depth + 1) for i, part in enumerate(space))
    if isinstance(space, spaces.Discrete):
        return specs.DiscreteArray(int(space.n), space.dtype, path)
    if isinstance(space, spaces.Box):
        return specs.BoundedArray(space.shape, space.dtype, space.low, space.high, path)
    if isinstance(space, spaces.MultiDiscrete):
        last = space.start + (space.nvec - 1)
        return as_choices(specs.BoundedArray(space.shape, space.dtype, space.start, last, path))
    if isinstance(space, spaces.MultiBinary):
        return specs.BoundedArray(space.shape, space.dtype, 0, 1, path)
    kind = type(space)
    raise UsageError(
        f"The space of {path} is a {kind.__module__}.{kind.__name__}, which has no dm_env spec. "
        "Wrap the environment so that it uses only Gymnasium's Box, Discrete, MultiDiscrete, "
        "MultiBinary, Dict and Tuple."
    )


def _space_of(spec: NestedSpec, path: str, depth: int, choices: bool) -> Space:
    """With `choices`, as for actions, bounded integers become a discrete space and not a Box."""
    _check_depth(path, depth)
    if is_nest(spec):
        parts = {
            key: _space_of(spec[key], path + label(spec, key), depth + 1, choices)
            for key in keys_of(spec)
        }
        return spaces.Dict(parts) if isinstance(spec, Mapping) else spaces.Tuple(parts.values())
    if not isinstance(spec, specs.Array) or spec.dtype.kind not in "biuf":
        raise UsageError(
            f"The spec of {path} is {spec!r}, which has no Gymnasium space. Only specs of "
            "booleans and real numbers have one."
        )
    if isinstance(spec, specs.DiscreteArray):
        return spaces.Discrete(spec.num_values)
    low, high = (np.full(spec.shape, bound, spec.dtype) for bound in _bounds(spec))
    if choices and isinstance(spec, specs.BoundedArray) and spec.dtype.kind in "iu":
        counts = high.astype(np.int64) - low.astype(np.int64) + 1
        if spec.shape:
            return spaces.MultiDiscrete(counts, start=low.astype(np.int64))
        return spaces.Discrete(int(counts), start=int(low))
    return spaces.Box(low, high, spec.shape, spec.dtype)


def _bounds(spec: specs.Array) -> tuple[Any, Any]:
    if isinstance(spec, specs.BoundedArray):
        return spec.minimum, spec.maximum
    if spec.dtype.kind in "iu":
        return np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max
    return (0, 1) if spec.dtype.kind == "b" else (-np.inf, np.inf)


def _check_depth(path: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise UsageError(f"{path} is nested more than {MAX_DEPTH} levels deep.")
