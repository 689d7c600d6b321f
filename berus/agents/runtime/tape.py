"""Records what NumPy code does to its arrays, as a list of calls of `kernels`.

All arrays lie in one block of memory, the arena. A `Tracer` stands for an array, and holds the
address of each of its elements. So slicing, joining and reshaping need no kernel: NumPy does them
to the addresses. Whatever has no kernel raises `Unsupported`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

from berus.agents.runtime import kernels
from berus.agents.runtime.numpy_ops import Unsupported

_MOST_BYTES = 2**24
_MOST_MULTIPLICATIONS = 2**22
"""Beyond these, NumPy's cost for each call is small beside the work, which it does faster."""
_WIDEST_PRODUCT = 64


class Tape:
    """The calls so far, and the arena's layout.

    Attributes:
        calls: The entries of the list that `kernels.runner` takes.
        constants: By address, what the arena must hold from the start.
        size: The arena's size in bytes.
    """

    def __init__(self) -> None:
        self.calls: list[list[int]] = []
        self.constants: dict[int, Any] = {}
        self.size = 0
        self._multiplications = 0

    def new(self, shape: Sequence[int], dtype: Any) -> "Tracer":
        """An array with a place of its own."""
        dtype, count, start = np.dtype(dtype), math.prod(shape), self.size
        self.size += (count * dtype.itemsize // kernels.MARGIN + 2) * kernels.MARGIN
        if self.size > _MOST_BYTES:
            raise Unsupported("large arrays")
        addresses = start + dtype.itemsize * np.arange(count, dtype=np.int32)
        return Tracer(self, addresses.reshape(shape), dtype)

    def lift(self, value: Any, dtype: Any = None) -> "Tracer":
        """A tracer as it is, and anything else as a constant in the arena."""
        if isinstance(value, Tracer):
            return value if dtype is None else value.astype(dtype)
        value = np.array(value, dtype)
        tracer = self.new(value.shape, value.dtype)
        if value.size:
            self.constants[tracer.start()] = value
        return tracer

    def call(
        self, kernel: int, out: "Tracer", inputs: Sequence["Tracer"], *sizes: int, skip: int = 0
    ) -> "Tracer":
        """Adds a call, with `skip` elements left out of `out` and `b`. It returns `out`."""
        if out.size:
            starts = [x.start() for x in (out, *inputs)] + [0] * (3 - len(inputs))
            for position in 0, 2:
                starts[position] += skip * out.dtype.itemsize
            self.calls.append([kernel, *starts, *sizes] + [0] * (3 - len(sizes)))
        return out

    def elementwise(self, name: str, operands: Sequence[Any], dtype: Any, result: Any) -> "Tracer":
        """The operands are broadcast. The first two get `dtype`, and a third is a condition."""
        shape = np.broadcast_shapes(*(getattr(x, "shape", ()) for x in operands))
        pairs = zip(operands, (dtype, dtype, bool), strict=False)
        inputs = [self.lift(np.broadcast_to(x, shape), kind) for x, kind in pairs]
        kernel = kernels.elementwise(name, np.dtype(dtype), len(inputs), np.dtype(result))
        return self.call(kernel, self.new(shape, result), inputs, math.prod(shape))

    def matmul(self, a: Any, b: Any, sparse: bool = False) -> "Tracer":
        """`a @ b`, for two matrices or two stacks of them."""
        a, b = self.lift(a), self.lift(b)
        self._multiplications += a.size * b.shape[-1]
        if self._multiplications > _MOST_MULTIPLICATIONS or a.dtype.kind != "f":
            raise Unsupported("a large product, or one of integers")
        if a.dtype != b.dtype:
            raise Unsupported("a product of two dtypes")
        if a.ndim > 2 or b.ndim > 2:
            stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
            a, b = (np.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
            parts = [self.matmul(a[index], b[index], sparse) for index in np.ndindex(stack)]
            return self.lift(np.stack(parts)).reshape(stack + parts[0].shape)
        (rows, inner), columns, done = a.shape, b.shape[1], 0
        if not inner:
            return self.lift(np.zeros((rows, columns), a.dtype))
        out = self.new((rows, columns), a.dtype)
        while done < columns:
            width = min(1 << (columns - done).bit_length() - 1, _WIDEST_PRODUCT)
            kernel = kernels.product(a.dtype, width, sparse)
            self.call(kernel, out, [a, b], rows, inner, columns, skip=done)
            done += width
        return out

    def require(self, condition: Any) -> Any:
        """Makes a run fail here unless all of `condition` is true."""
        holds = self.lift(condition)
        self.call(kernels.require(), self.new((), bool), [np.logical_and.reduce(holds, None)])
        return condition

    def gather(self, x: Any, indices: Any, axis: int = 0) -> "Tracer":
        """`x.take(indices, axis)`. An index out of range makes the run fail."""
        x, indices = self.lift(x).contiguous(), self.lift(indices, np.int64)
        axis %= x.ndim
        self.require(np.logical_and(indices >= 0, indices < x.shape[axis]))
        firsts = x.addresses.take(np.zeros(indices.shape, int), axis)
        stride = math.prod(x.shape[axis + 1 :]) * x.dtype.itemsize
        spread = indices.astype(np.int32).reshape(indices.shape + (1,) * (x.ndim - axis - 1))
        addresses = spread * np.int32(stride) + firsts
        out = self.new(addresses.shape, x.dtype)
        return self.call(kernels.take(x.dtype), out, [addresses], out.size)


class Tracer(np.lib.mixins.NDArrayOperatorsMixin):
    """An array whose values are known only when the tape runs."""

    def __init__(self, tape: Tape, addresses: Any, dtype: np.dtype[Any]) -> None:
        self.tape, self.addresses, self.dtype = tape, np.asarray(addresses), dtype
        self.shape, self.size = self.addresses.shape, self.addresses.size
        self.ndim = len(self.shape)

    def contiguous(self) -> "Tracer":
        """Itself, after its elements have been copied into a row, if they were not in one."""
        if (np.diff(self.addresses.ravel()) != self.dtype.itemsize).any():
            copy, sources = self.tape.new(self.shape, self.dtype), self.tape.lift(self.addresses)
            self.tape.call(kernels.take(self.dtype), copy, [sources], self.size)
            self.addresses = copy.addresses
        return self

    def start(self) -> int:
        """The address of its first element, after which the others follow."""
        return int(self.contiguous().addresses.flat[0]) if self.size else 0

    def astype(self, dtype: Any) -> "Tracer":
        """A float that the dtype cannot hold makes the run fail, as a CPU has its own result."""
        if self.dtype == dtype:
            return self
        if self.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
            low, high = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max + 1.0], self.dtype)
            self.tape.require(np.logical_and(self >= low, self < high))
        return self.tape.elementwise("cast", [self], self.dtype, dtype)

    def reshape(self, *shape: Any) -> "Tracer":
        return self._moved(self.addresses.reshape(*shape))

    def squeeze(self, axis: Any = None) -> "Tracer":
        return self._moved(self.addresses.squeeze(axis))

    def swapaxes(self, first: int, second: int) -> "Tracer":
        return self._moved(self.addresses.swapaxes(first, second))

    def max(self, axis: Any, keepdims: bool = False) -> "Tracer":
        return _reduce(np.maximum, self, axis, keepdims=keepdims)

    def sum(self, axis: Any, keepdims: bool = False) -> "Tracer":
        return _reduce(np.add, self, axis, keepdims=keepdims)

    def __getitem__(self, index: Any) -> "Tracer":
        return self._moved(self.addresses[index])

    def __len__(self) -> int:
        return len(self.addresses)

    def __iter__(self) -> Any:
        return map(self._moved, self.addresses)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "reduce":
            return _reduce(ufunc, *inputs, **options)
        if method != "__call__" or options:
            raise Unsupported(f"{ufunc.__name__}.{method}")
        if ufunc in _COMPOSED:
            return _COMPOSED[ufunc](*inputs)
        if ufunc is np.matmul:
            return self.tape.matmul(*inputs)
        dtype = _common_dtype(inputs)
        result = ufunc(*[np.ones(1, dtype)] * len(inputs)).dtype
        return self.tape.elementwise(ufunc.__name__, inputs, dtype, result)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        first, *rest = arguments
        if function in _MOVES:
            moved = function(self.addresses, *rest, **options)
            return list(map(self._moved, moved)) if isinstance(moved, list) else self._moved(moved)
        if function in (np.concatenate, np.stack):
            parts = [self.tape.lift(x, _common_dtype(first)) for x in first]
            return parts[0]._moved(function([x.addresses for x in parts], *rest, **options))
        if function is np.where:
            dtype = _common_dtype(rest)
            return self.tape.elementwise("where", [*rest, first], dtype, dtype)
        if function is np.dot:
            return self.tape.matmul(*arguments)
        if function in _COMPOSED:
            return _COMPOSED[function](*arguments, **options)
        raise Unsupported(function.__name__)

    def __getattr__(self, name: str) -> Any:
        """NumPy asks for `__array_struct__` before it reads values, so this also refuses that."""
        raise Unsupported(f"an array's {name}")

    def __bool__(self) -> bool:
        raise Unsupported("a branch")

    def _moved(self, addresses: Any) -> "Tracer":
        return Tracer(self.tape, addresses, self.dtype)


def _common_dtype(operands: Sequence[Any]) -> np.dtype[Any]:
    return np.result_type(*(getattr(x, "dtype", x) for x in operands))


def _reduce(ufunc: Any, x: Tracer, axis: Any, dtype: Any = None, keepdims: bool = False) -> Tracer:
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis).tolist()
    kept = np.ones(x.shape, bool).all(axis, keepdims=keepdims).shape
    if not x.size or dtype not in (None, x.dtype):
        raise Unsupported("a reduction that widens, or that has no terms")
    rows = x._moved(np.moveaxis(x.addresses, axes, range(len(axes)))).reshape(-1, math.prod(kept))
    if rows.shape[0] == 1:
        return rows.reshape(kept)
    kernel = kernels.reduction(ufunc.__name__, x.dtype)
    return x.tape.call(kernel, x.tape.new(kept, x.dtype), [rows], *rows.shape[::-1])


def _mean(x: Tracer, axis: Any, dtype: Any, out: None, keepdims: bool) -> Any:
    total = _reduce(np.add, x, axis, dtype, keepdims)
    return total / total.dtype.type(x.size // total.size)


def _first(extreme: Any) -> Callable[[Tracer, int], Any]:
    """As in NumPy, a NaN counts as the extreme."""

    def find(x: Any, axis: int) -> Any:
        x = np.moveaxis(x, axis, 0)
        is_extreme = np.logical_or(x == extreme.reduce(x, 0), x != x)
        count = x.shape[0]
        places = np.arange(count, dtype=np.int64).reshape(-1, *[1] * (x.ndim - 1))
        return np.minimum.reduce(np.where(is_extreme, places, np.int64(count)), 0)

    return find


def _sign(x: Any) -> Any:
    return np.where(x > 0, 1, np.where(x < 0, x.dtype.type(0) - x.dtype.type(1), x))


_MOVES = {
    *(np.broadcast_to, np.expand_dims, np.moveaxis, np.split, np.squeeze, np.tile, np.transpose),
    sliding_window_view,
}
_COMPOSED: dict[Any, Callable[..., Any]] = {
    np.argmax: _first(np.maximum),
    np.argmin: _first(np.minimum),
    np.logical_not: lambda x: np.equal(x, False),
    np.mean: _mean,
    np.negative: lambda x: x * np.array(-1).astype(x.dtype),
    np.ones_like: lambda x: np.ones(x.shape, x.dtype),
    np.reciprocal: lambda x: 1 / x,
    np.sign: _sign,
    np.square: lambda x: x * x,
    np.zeros_like: lambda x: np.zeros(x.shape, x.dtype),
    scipy.special.expit: lambda x: 1 / (1 + np.exp(-x)),
}
