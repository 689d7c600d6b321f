"""The structure, shapes and dtypes of a nest: checks values against them and flattens them fast.

dm-tree takes several microseconds to compare two structures or rebuild one, and its errors print
both whole. A `Layout` does that work once, and its errors name the one field that is wrong.
"""

import collections
import dataclasses
import functools
import reprlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tree

from berus.errors import Mismatch
from berus.types import NestedArray, NestedSpec

MAX_DEPTH = 32
"""How deep a nest may be."""

Leaves = Sequence[Any]

_NESTS = (tuple, dict, list, Mapping)  # The abstract class is the slowest to test, so it is last.
_DOUBLE, _SAFE_SQUARE = np.dtype(np.float64), 1e76
"""A number whose square is less fits in a float32."""


@dataclasses.dataclass(frozen=True)
class ArraySpec:
    """The shape and dtype of one leaf. A leading `None` is a time axis of any length."""

    shape: tuple[Any, ...]
    dtype: np.dtype[Any]

    @classmethod
    def like(cls, spec: Any) -> "ArraySpec":
        """From a dm_env spec, a `tf.TensorSpec`, an array or another `ArraySpec`."""
        if not hasattr(spec, "shape") or not hasattr(spec, "dtype"):
            raise Mismatch(f"is {reprlib.repr(spec)}; expected a spec, with a shape and a dtype.")
        dtype = np.dtype(getattr(spec.dtype, "as_numpy_dtype", spec.dtype))
        return cls(tuple(spec.shape), dtype.newbyteorder("=") if not dtype.isnative else dtype)

    def stacked(self, length: int | None) -> "ArraySpec":
        return ArraySpec((length, *self.shape), self.dtype)

    def unstacked(self) -> "ArraySpec":
        return ArraySpec(self.shape[1:], self.dtype)


class Layout:
    """How one nest is laid out. Equal layouts from `of_spec` or `of_value` are the same object."""

    pack: Callable[[NestedArray], Leaves]
    """Copies a nest's leaves, in dm-tree's order; scalars as Python numbers. Raises `Mismatch`."""
    unpack: Callable[[Leaves], NestedArray]
    """Puts leaves back into the structure, whatever their shapes."""

    def __init__(self, spec: NestedSpec) -> None:
        self.spec = spec
        self.leaves: list[ArraySpec] = tree.flatten(spec)
        self.is_scalar = isinstance(spec, ArraySpec) and not spec.shape
        self.pack = _packer(spec)
        self.unpack = unpacker(spec)

    @staticmethod
    def of_spec(spec: NestedSpec) -> "Layout":
        return _interned(_Key(array_specs(spec)))

    @staticmethod
    def of_value(value: NestedArray, *, floats: bool = False) -> "Layout":
        """The layout that `value` has. With `floats`, integers and booleans count as float64."""

        def describe(leaf: Any) -> ArraySpec:
            spec = ArraySpec.like(_numeric(leaf))
            widen = floats and spec.dtype.kind != "f"
            return ArraySpec(spec.shape, np.dtype(np.float64)) if widen else spec

        return _interned(_Key(_map_leaves(describe, value)))

    @property
    def nbytes(self) -> int:
        return sum(int(np.prod(leaf.shape)) * leaf.dtype.itemsize for leaf in self.leaves)

    def paths(self) -> list[str]:
        """The name of each leaf, such as `['camera'][0]`."""
        return [path for path, _ in named_leaves(self.spec)]

    def arrays(self, leaves: Leaves) -> NestedArray:
        """A new nest of NumPy values with this layout's dtypes."""
        pairs = zip(leaves, self.leaves, strict=True)
        return self.unpack([np.array(leaf, spec.dtype)[()] for leaf, spec in pairs])

    def zeros(self) -> NestedArray:
        return self.unpack([np.zeros(leaf.shape, leaf.dtype) for leaf in self.leaves])


def array_specs(spec: NestedSpec) -> NestedSpec:
    """The same structure with an `ArraySpec` at every leaf."""
    return _map_leaves(ArraySpec.like, spec)


def tensor_specs(spec: NestedSpec) -> NestedSpec:
    """The same structure with a `tf.TensorSpec`, named by its path, at every leaf."""
    import tensorflow as tf

    return tree.map_structure_with_path(
        lambda path, leaf: tf.TensorSpec(leaf.shape, leaf.dtype, "/".join(map(str, path))),
        array_specs(spec),
    )


def is_nest(value: Any) -> bool:
    return isinstance(value, _NESTS)


def keys_of(nest: Any) -> Sequence[Any]:
    """The keys or positions of a nest's top level, in dm-tree's order."""
    if not isinstance(nest, Mapping):
        return range(len(nest))
    try:
        return sorted(nest)
    except TypeError:
        raise Mismatch(f"is {sketch(nest)}; its keys must be of one sortable type.") from None


def label(nest: Any, key: Any) -> str:
    return f".{nest._fields[key]}" if hasattr(nest, "_fields") else f"[{key!r}]"


def named_leaves(nest: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if not is_nest(nest):
        yield path, nest
        return
    for key in keys_of(nest):
        yield from named_leaves(nest[key], path + label(nest, key))


def children(nest: Any, like: Any) -> Sequence[Any]:
    """The top-level parts of `nest` in dm-tree's order, checked against those of `like`."""
    if not like:
        if nest is None or (is_nest(nest) and not nest):
            return ()
    elif isinstance(like, Mapping):
        if isinstance(nest, Mapping) and nest.keys() == like.keys():
            return [nest[key] for key in sorted(like)]
    elif isinstance(nest, list | tuple) and len(nest) == len(like):
        names = getattr(nest, "_fields", None), getattr(like, "_fields", None)
        if None in names or names[0] == names[1]:
            return nest
    raise Mismatch(f"is {sketch(nest)}; expected {sketch(like)}.")


def rebuilder(like: Any) -> Callable[[Sequence[Any]], Any]:
    """A function from top-level parts, in dm-tree's order, to a nest of the same kind as `like`."""
    if isinstance(like, Mapping):
        keys = sorted(like)
        return lambda parts: dict(zip(keys, parts, strict=True))
    if hasattr(like, "_fields"):
        return functools.partial(tuple.__new__, type(like))
    return list if isinstance(like, list) else tuple


def unpacker(like: Any) -> Callable[[Leaves], Any]:
    """A function from leaves to a nest with the structure of `like`."""
    if not is_nest(like):
        return lambda leaves: leaves[0]
    rebuild = rebuilder(like)
    if not any(is_nest(like[key]) for key in keys_of(like)):
        size = len(like)
        return lambda leaves: rebuild(leaves[:size])
    parts, start = [], 0
    for key in keys_of(like):
        stop = start + len(tree.flatten(like[key]))
        parts.append((unpacker(like[key]), slice(start, stop)))
        start = stop
    return lambda leaves: rebuild([unpack(leaves[span]) for unpack, span in parts])


def spec_to_json(spec: NestedSpec) -> dict[str, Any]:
    """A nest of `ArraySpec` as plain JSON data."""
    if not is_nest(spec):
        return {"shape": list(spec.shape), "dtype": spec.dtype.name}
    parts = [spec_to_json(spec[key]) for key in keys_of(spec)]
    if isinstance(spec, Mapping):
        return {"keys": sorted(spec), "parts": parts}
    if hasattr(spec, "_fields"):
        kind = type(spec)
        names = {"module": kind.__module__, "name": kind.__name__, "fields": list(spec._fields)}
        return {**names, "parts": parts}
    return {"list": isinstance(spec, list), "parts": parts}


def spec_from_json(data: Mapping[str, Any]) -> NestedSpec:
    """Undoes `spec_to_json`. A named tuple gets its own class back if that is already imported."""
    if "dtype" in data:
        return ArraySpec(tuple(data["shape"]), np.dtype(data["dtype"]))
    parts = [spec_from_json(part) for part in data["parts"]]
    if "keys" in data:
        return dict(zip(data["keys"], parts, strict=True))
    if "fields" in data:
        kind: Any = getattr(sys.modules.get(data["module"]), data["name"], None)
        if list(getattr(kind, "_fields", [None])) != data["fields"]:
            kind = named_tuple(data["module"], data["name"], tuple(data["fields"]))
        return kind._make(parts)
    return parts if data["list"] else tuple(parts)


@functools.cache
def named_tuple(module: str, name: str, fields: tuple[str, ...]) -> Any:
    """Stands in for a class that is not defined in this process."""
    return collections.namedtuple(name, fields, module=module)


class _Key:
    """Makes a nest of specs hashable."""

    def __init__(self, spec: NestedSpec) -> None:
        self.spec = spec
        self._identity = self._freeze(spec)

    def _freeze(self, spec: NestedSpec) -> Any:
        if not is_nest(spec):
            return spec
        return type(spec), tuple((key, self._freeze(spec[key])) for key in keys_of(spec))

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._identity == other._identity


@functools.lru_cache(maxsize=4096)
def _interned(key: _Key) -> Layout:
    return Layout(key.spec)


def _map_leaves(function: Callable[[Any], Any], nest: Any, depth: int = 0) -> Any:
    if not is_nest(nest):
        return function(nest)
    if depth == MAX_DEPTH:
        raise Mismatch(f"is nested more than {MAX_DEPTH} levels deep.")
    parts = []
    for key in keys_of(nest):
        try:
            parts.append(_map_leaves(function, nest[key], depth + 1))
        except Mismatch as error:
            raise error.within(label(nest, key)) from None
    return rebuilder(nest)(parts)


def sketch(value: Any) -> str:
    """The top level of `value`, in a few words."""
    if not is_nest(value):
        return "None" if value is None else "a single value"
    if not value:
        return "empty"
    if isinstance(value, Mapping):
        return f"a dict with keys {', '.join(sorted(map(repr, value)))}"
    if hasattr(value, "_fields"):
        return f"{type(value).__name__}({', '.join(value._fields)})"
    return f"a sequence of {len(value)}"


def _packer(spec: NestedSpec) -> Callable[[NestedArray], Leaves]:
    if not is_nest(spec):
        return _array_packer(spec) if spec.shape else _scalar_packer(spec)
    parts = [(key, _packer(spec[key])) for key in keys_of(spec)]
    kind, names = type(spec), spec.keys() if isinstance(spec, Mapping) else None

    def pack(value: NestedArray) -> Leaves:
        if type(value) is not kind or len(value) != len(parts) or (names and value.keys() != names):
            value = dict(zip(keys_of(spec), children(value, spec), strict=True))
        leaves: list[Any] = []
        for key, pack_part in parts:
            try:
                leaves += pack_part(value[key])
            except Mismatch as error:
                raise error.within(label(spec, key)) from None
        return leaves

    return pack


def _array_packer(spec: ArraySpec) -> Callable[[Any], Leaves]:
    shape, dtype, is_single = spec.shape, spec.dtype, spec.dtype == np.float32

    def pack(value: Any) -> Leaves:
        if type(value) is np.ndarray and value.shape == shape:
            if value.dtype == dtype:
                return (value.copy(),)
            if is_single and value.dtype == _DOUBLE and np.vdot(value, value) < _SAFE_SQUARE:
                return (value.astype(dtype, "C"),)
        return (_convert(value, spec),)

    return pack


def _scalar_packer(spec: ArraySpec) -> Callable[[Any], Leaves]:
    kind: type
    low: float
    high: float
    if spec.dtype.kind == "f":
        kind, high = float, float(np.finfo(spec.dtype).max)
        low, usual = -high, {float, np.float32, np.float64, int}
    elif spec.dtype.kind in "iu":
        kind, low, high = int, int(np.iinfo(spec.dtype).min), int(np.iinfo(spec.dtype).max)
        usual = {int, np.int32, np.int64, spec.dtype.type}
    else:
        kind, low, high, usual = bool, 0, 1, {bool, np.bool_}

    def pack(value: Any) -> Leaves:
        if type(value) is kind and low <= value <= high:
            return (value,)
        if type(value) in usual:
            try:
                if low <= (number := kind(value)) <= high:
                    return (number,)
            except OverflowError:
                pass
        return (_convert(value, spec).item(),)

    return pack


def _numeric(value: Any) -> Any:
    if isinstance(value, Mapping) or value is None:
        raise Mismatch(f"is {sketch(value)}; expected a number or an array.")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise Mismatch(f"cannot be made into an array: {error}") from None
    if array.dtype.kind not in "biuf":
        found = f"has dtype {array.dtype}"
        if not hasattr(value, "dtype"):
            found = f"is {reprlib.repr(value)}"
        text = array.dtype.kind in "SUT"
        hint = " Text can be stored as a uint8 array of fixed length." if text else ""
        raise Mismatch(f"{found}; expected booleans or real numbers of up to 64 bits.{hint}")
    return array


def _convert(value: Any, spec: ArraySpec) -> Any:
    """A copy of `value` with the dtype of `spec`. Floats may round; nothing else may change."""
    array = _numeric(value)
    if array.shape != spec.shape:
        hint = " Is there a stray batch axis?" if array.shape == (1, *spec.shape) else ""
        raise Mismatch(f"has shape {array.shape}; expected {spec.shape}.{hint}")
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(spec.dtype, order="C")
    if np.can_cast(array.dtype, spec.dtype):
        return converted
    rounds = spec.dtype.kind == "f"
    changed = np.isinf(converted) > np.isinf(array) if rounds else converted != array
    if changed.any():
        raise Mismatch(f"holds {array[changed].flat[0]}, which {spec.dtype} cannot represent.")
    return converted
