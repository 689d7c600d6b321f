"""Arrays that record on a tape what NumPy code does to them.

Slicing, reshaping and broadcasting only make views. Whatever has no kernel raises `Unsupported`.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

from berus.agents.runtime import numpy_ops as ops
from berus.agents.runtime import numpy_windows as windows
from berus.agents.runtime.native.steps import View
from berus.agents.runtime.native.tape import Tape
from berus.agents.runtime.numpy_ops import Op
from berus.errors import Unsupported

_NARROW = 8
"""A product with fewer columns leaves lanes idle."""


class Tracer(np.lib.mixins.NDArrayOperatorsMixin):
    """An array whose values are known only when the tape runs."""

    def __init__(self, tape: Tape, view: View) -> None:
        self.tape, self.view, self.dtype = tape, view, view.buffer.dtype
        self.shape, self.size, self.ndim = view.shape, view.size, len(view.shape)

    def of(self, view: View) -> Any:
        """A tracer on the same tape."""
        return Tracer(self.tape, view)

    def contiguous(self) -> Any:
        return self.of(self.tape.contiguous(self.view))

    def astype(self, dtype: Any) -> Any:
        """A float that the dtype cannot hold makes the run fail, as a CPU has its own result."""
        if self.dtype == dtype:
            return self
        if self.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
            low, high = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max + 1.0], self.dtype)
            require(np.logical_and(self >= low, self < high))
        return self.of(self.tape.elementwise("cast", [self.view], np.dtype(dtype)))

    def reshape(self, *shape: Any) -> Any:
        cells = self.view.as_array().reshape(*shape)
        if not self.size:
            return self._from(cells)
        view = self.view.of_array(cells)
        return self.of(view) if view else self.contiguous().reshape(cells.shape)

    def squeeze(self, axis: Any = None) -> Any:
        return self._from(self.view.as_array().squeeze(axis))

    def swapaxes(self, first: int, second: int) -> Any:
        return self._from(self.view.as_array().swapaxes(first, second))

    def max(self, axis: Any, keepdims: bool = False) -> Any:
        return _reduce(np.maximum, self, axis, keepdims=keepdims)

    def sum(self, axis: Any, keepdims: bool = False) -> Any:
        return _reduce(np.add, self, axis, keepdims=keepdims)

    def round(self) -> Any:
        return np.rint(self) if self.dtype.kind == "f" else self

    def cumsum(self, axis: int, dtype: Any) -> Any:
        """Each round doubles the number of terms that an entry has."""
        x, reach = self.astype(dtype).swapaxes(0, axis), 1
        while reach < len(x):
            x, reach = np.concatenate([x[:reach], x[reach:] + x[:-reach]]), 2 * reach
        return x.swapaxes(0, axis)

    def __getitem__(self, index: Any) -> Any:
        return self._from(self.view.as_array()[_for_a_view(index)])

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "reduce":
            return _reduce(ufunc, *inputs, **options)
        if method != "__call__" or options:
            raise Unsupported(f"{ufunc.__name__}.{method}")
        if ufunc in _COMPOSED:
            return _COMPOSED[ufunc](*inputs)
        dtype = _common_dtype(inputs)
        result = _result_dtype(ufunc, dtype)
        if result != dtype and result.kind != "b":
            raise Unsupported(f"{ufunc.__name__} on {dtype}")
        return _elementwise(ufunc.__name__, _lifted(inputs, dtype), result)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function in _MOVES:
            moved = function(self.view.as_array(), *arguments[1:], **options)
            return list(map(self._from, moved)) if isinstance(moved, list) else self._from(moved)
        if function in _COMPOSED:
            return _COMPOSED[function](*arguments, **options)
        raise Unsupported(function.__name__)

    def __getattr__(self, name: str) -> Any:
        """NumPy asks for `__array_struct__` before it reads values, so this also refuses that."""
        raise Unsupported(f"an array's {name}")

    def __bool__(self) -> bool:
        raise Unsupported("a branch")

    def _from(self, cells: Any) -> Any:
        if not cells.size:
            return self.of(self.tape.new(cells.shape, self.dtype))
        if not (view := self.view.of_array(cells)):
            raise Unsupported("an index that is an array")
        return self.of(view)


def lift(tape: Tape, value: Any, dtype: Any = None) -> Any:
    """A tracer as it is, and anything else as a constant."""
    if isinstance(value, Tracer):
        return value if dtype is None else value.astype(dtype)
    return Tracer(tape, tape.constant(np.asarray(value, dtype)))


def traceable(op: Op) -> Op:
    """For an op that NumPy does not hand to tracers, the function that records it."""
    return _STAND_INS.get(op, op)


def require(condition: Any) -> Any:
    """Makes a run fail here unless all of `condition` is true."""
    if condition.size:
        condition.tape.require(np.logical_and.reduce(condition, None).view)
    return condition


def matmul(a: Any, b: Any, sparse: bool = False) -> Any:
    """`a @ b`, for two matrices or two stacks of them."""
    a, b = _lifted([a, b])
    if a.dtype.kind != "f" or a.dtype != b.dtype:
        raise Unsupported("a product of integers, or of two dtypes")
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if not a.size or not b.size:
        return lift(a.tape, np.zeros((*stack, rows, columns), a.dtype))
    if inner == 1:
        return a * b
    if b.ndim == 2 < a.ndim and a.view.is_contiguous:
        return matmul(a.reshape(-1, inner), b, sparse).reshape(*stack, rows, columns)
    if columns == 1 and a.view.strides[-1] == 1 and inner >= _NARROW:
        return (a * b.swapaxes(-1, -2)).sum(-1, keepdims=True)
    if columns < min(rows, _NARROW) and a.view.strides[-2] == 1:
        return matmul(b.swapaxes(-1, -2), a.swapaxes(-1, -2)).swapaxes(-1, -2)
    if columns > 1 and b.view.strides[-1] != 1:
        b = b.contiguous()
    a, b = (np.broadcast_to(x, stack + x.shape[-2:]).reshape(-1, *x.shape[-2:]) for x in (a, b))
    return a.of(a.tape.product(a.view, b.view, sparse)).reshape(*stack, rows, columns)


def gather(x: Any, indices: Any, axis: int = 0) -> Any:
    """`x.take(indices, axis)`. An index out of range makes the run fail."""
    if not isinstance(indices, Tracer) and not indices.ndim and 0 <= indices < x.shape[axis]:
        return x[(slice(None),) * (axis % x.ndim) + (int(indices),)]
    x, indices = _lifted([x, indices])
    before, after = x.shape[: axis % x.ndim], x.shape[axis % x.ndim + 1 :]
    table = x.reshape(math.prod(before), x.shape[axis], math.prod(after))
    taken = x.tape.take(table.view, indices.astype(np.int64).view)
    return x.of(taken).reshape(before + indices.shape + after)


def scatter(name: str, x: Any, indices: Any, rows: Any) -> Any:
    """A copy of `x` after `x[indices] = rows` for "put", or `+=` for "add"."""
    x, indices, rows = _lifted([x, indices, rows])
    if not rows.size:
        return x
    table, indices = x.reshape(len(x), -1), indices.astype(np.int64)
    return x.of(x.tape.changed(name, table.view, indices.view, rows.view)).reshape(x.shape)


def placed(x: Any, shape: Sequence[int], index: Any, background: Any = 0) -> Any:
    """An array of that shape that has `x` at that index."""
    x, background = _lifted([x, background], x.dtype)
    parts = [(..., background.view), (_for_a_view(index), x.view)]
    return x.of(x.tape.joined(tuple(shape), x.dtype, parts[x.size == math.prod(shape) :]))


def _pad(x: Any, margins: Sequence[Sequence[int]], value: Any = 0) -> Any:
    sides = list(zip(x.shape, margins, strict=True))
    index = tuple(slice(before, before + size) for size, (before, _) in sides)
    return placed(x, [size + sum(both) for size, both in sides], index, value)


def _for_a_view(index: Any) -> tuple[Any, ...]:
    """Without an ellipsis, NumPy may give a number."""
    index = index if isinstance(index, tuple) else (index,)
    return index if any(part is ... for part in index) else (*index, ...)


def _lifted(values: Sequence[Any], dtype: Any = None) -> list[Any]:
    tape = next(x.tape for x in values if isinstance(x, Tracer))
    return [lift(tape, x, dtype) for x in values]


def _common_dtype(operands: Sequence[Any]) -> np.dtype[Any]:
    return np.result_type(*(getattr(x, "dtype", x) for x in operands))


@functools.cache
def _result_dtype(ufunc: Any, dtype: np.dtype[Any]) -> Any:
    return ufunc(*[np.ones(1, dtype)] * ufunc.nin).dtype


def _elementwise(name: str, operands: Sequence[Tracer], dtype: np.dtype[Any]) -> Any:
    if name == "multiply":  # Gradients are full of factors of 1.
        for x, factor in itertools.permutations(operands):
            if _number(factor) == 1:
                return _beside(x, factor)
    if name == "power" and (exponent := _number(operands[1])) in (1, 2):
        x = _beside(*operands)
        return x * x if exponent == 2 else x
    return operands[0].of(operands[0].tape.elementwise(name, [x.view for x in operands], dtype))


def _number(x: Tracer) -> Any:
    """Its value, if that is constant and the same everywhere."""
    return x.view.buffer.value if x.view.buffer.size == 1 else None


def _beside(x: Tracer, other: Tracer) -> Any:
    return x.of(x.view.broadcast(np.broadcast_shapes(x.shape, other.shape)))


def _where(condition: Any, *choices: Any) -> Any:
    [condition, *_], dtype = _lifted([condition, *choices]), _common_dtype(choices)
    operands = [*(lift(condition.tape, x, dtype) for x in choices), condition]
    return _elementwise("where", operands, dtype)


def _concatenate(parts: Sequence[Any], axis: int = 0) -> Any:
    first, *_ = parts = _lifted(parts, _common_dtype(parts))
    if len(parts) == 1:
        return first
    axis %= first.ndim
    ends = list(itertools.accumulate(x.shape[axis] for x in parts))
    spans = [(*[slice(None)] * axis, slice(*pair)) for pair in itertools.pairwise([0, *ends])]
    shape = (*first.shape[:axis], ends[-1], *first.shape[axis + 1 :])
    pairs = [(span, x.view) for span, x in zip(spans, parts, strict=True)]
    return first.of(first.tape.joined(shape, first.dtype, pairs))


def _tile(x: Any, counts: Sequence[int]) -> Any:
    spread = x.reshape([n for size in x.shape for n in (1, size)])
    pairs = list(zip(counts, x.shape, strict=True))
    return np.broadcast_to(spread, sum(pairs, ())).reshape([a * b for a, b in pairs])


def _reduce(ufunc: Any, x: Tracer, axis: Any, dtype: Any = None, keepdims: bool = False) -> Any:
    axes = range(x.ndim) if axis is None else [a % x.ndim for a in np.atleast_1d(axis).tolist()]
    if dtype not in (None, x.dtype):
        raise Unsupported("a reduction that widens")
    if not x.size:
        return lift(x.tape, ufunc.reduce(np.zeros_like(x), axis, dtype, keepdims=keepdims))
    shape = tuple(1 if at in axes else size for at, size in enumerate(x.shape))
    total = x if shape == x.shape else x.of(x.tape.reduce(ufunc.__name__, x.view, shape))
    return total if keepdims else total.squeeze(tuple(set(axes)))


def _mean(x: Tracer, axis: Any, dtype: Any, out: None, keepdims: bool) -> Any:
    total = _reduce(np.add, x, axis, dtype, keepdims)
    return total / total.dtype.type(x.size // total.size)


def _first(extreme: Any) -> Callable[[Tracer, int], Any]:
    """As in NumPy, a NaN counts as the extreme."""

    def find(x: Any, axis: int) -> Any:
        is_extreme = np.logical_or(x == extreme.reduce(x, axis, keepdims=True), x != x)
        count = x.shape[axis]
        places = np.arange(count, dtype=np.int32).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
        return np.minimum.reduce(np.where(is_extreme, places, np.int32(count)), axis).astype(
            np.intp
        )

    return find


def _sign(x: Any) -> Any:
    return np.where(x > 0, 1, np.where(x < 0, np.array(-1).astype(x.dtype), x))


def _log1p(x: Any) -> Any:
    """The ratio makes up for the rounding of `1 + x`."""
    kept = (1 + x) - 1
    return np.where(kept == 0, x, np.log(1 + x) * np.where(kept == x, 1, x / kept))


def _expm1(x: Any) -> Any:
    half = np.tanh(x / 2)
    return np.where(np.abs(x) < 1, 2 * half / (1 - half), np.exp(x) - 1)


def _remainder(a: Any, b: Any) -> Any:
    """It has the sign of `b`."""
    rest = np.fmod(a, b)
    return np.where(np.logical_and(rest != 0, (rest < 0) != (b < 0)), rest + b, rest)


def _floor_divide(a: Any, b: Any) -> Any:
    a, b = _lifted([a, b], _common_dtype([a, b]))
    quotient = _elementwise("divide", [a, b], a.dtype)
    if a.dtype.kind == "f":
        return np.floor(quotient)
    return np.where(np.fmod(a, b) == a % b, quotient, quotient - 1)


_MOVES = {
    *(np.broadcast_to, np.expand_dims, np.flip, np.moveaxis, np.split, np.squeeze, np.transpose),
    sliding_window_view,
}
_COMPOSED: dict[Any, Op] = {
    np.argmax: _first(np.maximum),
    np.argmin: _first(np.minimum),
    np.concatenate: _concatenate,
    np.dot: matmul,
    np.expm1: _expm1,
    np.floor_divide: _floor_divide,
    np.invert: lambda x: x ^ ~np.zeros((), x.dtype),
    np.isfinite: lambda x: np.abs(x) < np.inf,
    np.log1p: _log1p,
    np.logaddexp: lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b))),
    np.logical_not: lambda x: np.equal(x, False),
    np.matmul: matmul,
    np.mean: _mean,
    np.negative: lambda x: x * np.array(-1).astype(x.dtype),
    np.ones_like: lambda x: np.ones(x.shape, x.dtype),
    np.reciprocal: lambda x: 1 / x,
    np.remainder: _remainder,
    np.sign: _sign,
    np.square: lambda x: x * x,
    np.stack: lambda parts, axis=0: _concatenate([np.expand_dims(x, axis) for x in parts], axis),
    np.tile: _tile,
    np.where: _where,
    np.zeros_like: lambda x: np.zeros(x.shape, x.dtype),
    scipy.special.expit: lambda x: 1 / (1 + np.exp(-x)),
}
_STAND_INS: dict[Op, Op] = {
    np.full: lambda shape, x: np.broadcast_to(x, shape),
    np.ndarray.argmax: np.argmax,
    np.ndarray.argmin: np.argmin,
    np.ndarray.dot: np.dot,
    np.ndarray.squeeze: np.squeeze,
    ops.gather: gather,
    ops.require: require,
    ops.sparse_matmul: functools.partial(matmul, sparse=True),
    windows.pad: _pad,
}
