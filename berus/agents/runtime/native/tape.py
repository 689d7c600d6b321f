"""Records operations on views as steps. What it has recorded once, it does not record again."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from berus.agents.runtime.native.steps import (
    Buffer,
    Call,
    Elementwise,
    Loop,
    Shape,
    Step,
    Term,
    View,
    copy,
)
from berus.assembly import Dtype
from berus.errors import Unsupported

_DTYPES = frozenset(map(np.dtype, "?bhiqBHIQfd"))


class Tape:
    """Every buffer is complete before it is read, and only a loop then changes it.

    Raises `Unsupported` beyond its limits, which count a loop's body once.
    """

    def __init__(self, most_bytes: int, most_multiplications: int) -> None:
        self.steps: list[Step] = []
        self._bytes_left, self._multiplications_left = most_bytes, most_multiplications
        self._known: dict[Hashable, View] = {}
        self._constants: dict[Hashable, View] = {}

    def new(self, shape: Sequence[int], dtype: Any) -> View:
        buffer = Buffer(math.prod(shape), np.dtype(dtype))
        self._bytes_left -= buffer.size * buffer.dtype.itemsize
        if self._bytes_left < 0 or buffer.dtype not in _DTYPES:
            raise Unsupported(f"large arrays, or one of {buffer.dtype}")
        return buffer.view(tuple(shape))

    def constant(self, value: Any) -> View:
        """One that is the same everywhere is stored as a single number."""
        content = value.tobytes()
        if value.size > 1 and content == content[: value.itemsize] * value.size:
            return self.constant(np.asarray(value.flat[0])).broadcast(value.shape)
        if (key := (value.dtype, value.shape, content)) not in self._constants:
            self._constants[key] = self.new(value.shape, value.dtype)
            self._constants[key].buffer.value = value
        return self._constants[key]

    def contiguous(self, x: View) -> View:
        if x.is_contiguous or not x.size:
            return x
        return self._once(("copy", x), x.shape, x.buffer.dtype, lambda out: copy(out, x))

    def elementwise(self, name: str, operands: Sequence[View], dtype: Dtype) -> View:
        shape = np.broadcast_shapes(*{x.shape for x in operands})
        views = tuple(self._in_rows(x, shape) for x in operands)
        return self._once(
            (name, views, dtype),
            shape,
            dtype,
            lambda out: Elementwise(out, [Term(name, out.buffer, views)]),
        )

    def reduce(self, name: str, x: View, shape: Shape) -> View:
        """Over the axes whose size in `shape` is 1."""
        x, dtype = self._in_rows(x, x.shape), x.buffer.dtype
        terms = [Term("cast", Buffer(x.size, dtype), (x,))]
        return self._once(
            (name, x, shape), shape, dtype, lambda y: Elementwise(y.broadcast(x.shape), terms, name)
        )

    def product(self, a: View, b: View, sparse: bool) -> View:
        """Of two stacks of matrices. The rows of `b` must be contiguous."""
        self._multiplications_left -= a.size * b.shape[2]
        if self._multiplications_left < 0:
            raise Unsupported("large products")
        name = "sparse_product" if sparse else "product"
        return self._call(name, (*a.shape[:2], b.shape[2]), a, b)

    def take(self, table: View, indices: View) -> View:
        """`table[:, indices, :]`."""
        shape = table.shape[0], indices.size, table.shape[2]
        return self._call("take", shape, *map(self.contiguous, (table, indices)))

    def changed(self, name: str, table: View, indices: View, rows: View) -> View:
        """A copy of a matrix, after "put" or "add" of `rows` at those indices."""
        inputs = list(map(self.contiguous, (rows, indices)))
        out = self.joined(table.shape, table.buffer.dtype, [(..., table)])
        self.steps.append(Call(name, [out], [*inputs, out]))
        return out

    def joined(self, shape: Shape, dtype: Dtype, parts: Sequence[tuple[Any, View]]) -> View:
        """A new array, with `array[index] = part` for each pair in turn."""
        out = self.new(shape, dtype)
        for index, part in parts:
            if part.size and (target := out.of_array(out.as_array()[index])):
                self.steps.append(copy(target, part.broadcast(target.shape)))
        return out

    def require(self, condition: View) -> None:
        """Makes a run fail here unless it is true."""
        self.steps.append(Call("require", [], [condition]))

    def call(
        self, function: Callable[..., Sequence[Any]], inputs: Sequence[View], like: Sequence[Any]
    ) -> list[View]:
        """Has a run stop for a Python function, whose results are arrays such as `like`."""
        outputs = [self.new(x.shape, x.dtype) for x in like]
        self.steps.append(Call(function, outputs, list(map(self.contiguous, inputs))))
        return outputs

    def loop(self, state: Sequence[View], body: Callable[[list[View]], list[View]]) -> list[View]:
        """`while state[0]: state = body(state)`."""
        carried = [self.joined(x.shape, x.buffer.dtype, [(..., x)]) for x in state]
        outside = self.steps, self._known
        self.steps, self._known = [], dict(self._known)
        results = body(carried)
        if [(x.shape, x.buffer.dtype) for x in results] != [
            (x.shape, x.buffer.dtype) for x in state
        ]:
            raise Unsupported("a loop whose shapes vary")
        loop = Loop(carried, self.steps, results)
        self.steps, self._known = outside
        self.steps.append(loop)
        return carried

    def _in_rows(self, x: View, shape: Shape) -> View:
        """In that shape, and so that a vector of neighbours takes one load."""
        view = x.broadcast(shape)
        return view if view.last_stride in (0, 1) else self.contiguous(x).broadcast(shape)

    def _call(self, name: str, shape: Shape, *inputs: View) -> View:
        dtype = inputs[0].buffer.dtype
        return self._once((name, inputs), shape, dtype, lambda out: Call(name, [out], inputs))

    def _once(
        self, key: Hashable, shape: Shape, dtype: Dtype, step: Callable[[View], Step]
    ) -> View:
        if key not in self._known:
            self._known[key] = out = self.new(shape, dtype)
            if out.size:
                self.steps.append(step(out))
        return self._known[key]
