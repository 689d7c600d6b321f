"""What a tape holds: steps that read and write views of buffers."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from berus.assembly import Dtype

Shape: TypeAlias = tuple[int, ...]


@dataclasses.dataclass(eq=False)
class Buffer:
    """A row of numbers, which gets its place in the arena later."""

    size: int
    dtype: Dtype
    value: Any = None
    """If it is constant."""

    @functools.cached_property
    def cells(self) -> tuple[Any, int]:
        """A byte for each number, on which NumPy works out views; and their address."""
        cells = np.empty(self.size, np.uint8)
        return cells, cells.ctypes.data

    def view(self, shape: Shape) -> "View":
        return View(self, 0, shape, _row_major(shape))


class View(NamedTuple):
    """The offset and the strides count numbers. An axis of size 1 has a stride of 0."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        return self.strides == _row_major(self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in order."""
        return self.size == self.buffer.size and self.is_contiguous

    @property
    def last_stride(self) -> int:
        """That of the last axis that is longer than 1."""
        pairs = zip(self.shape[::-1], self.strides[::-1], strict=True)
        return next((stride for size, stride in pairs if size > 1), 0)

    def as_array(self) -> Any:
        """On the buffer's `cells`."""
        return np.ndarray(self.shape, np.uint8, self.buffer.cells[0], self.offset, self.strides)

    def of_array(self, array: Any) -> "View | None":
        """The reverse of `as_array`. None if NumPy has made a copy on the way."""
        offset = array.__array_interface__["data"][0] - self.buffer.cells[1]
        strides = tuple(s * (n > 1) for n, s in zip(array.shape, array.strides, strict=True))
        is_view = 0 <= offset < self.buffer.size
        return View(self.buffer, offset, array.shape, strides) if is_view else None

    def reshaped(self, shape: Shape) -> "View | None":
        return self if shape == self.shape else self.of_array(self.as_array().reshape(shape))

    def broadcast(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        strides = (0,) * (len(shape) - len(self.shape)) + self.strides
        return View(self.buffer, self.offset, shape, strides)


class Term(NamedTuple):
    name: str
    """For `ufuncs.apply`."""
    result: Buffer
    operands: tuple[View, ...]


@dataclasses.dataclass(eq=False)
class Elementwise:
    """Each term may read the results of those before it, and only the last is stored.

    All the views have one shape. With `fold`, `out` has strides of 0 on the axes that it reduces.
    """

    out: View
    terms: list[Term]
    fold: str | None = None

    @property
    def outputs(self) -> Sequence[View]:
        return (self.out,)

    @property
    def inputs(self) -> Sequence[View]:
        own = {term.result for term in self.terms[:-1]}
        return [x for term in self.terms for x in term.operands if x.buffer not in own]

    @property
    def copied(self) -> View | None:
        """Its input, if it only copies that."""
        (name, result, operands), *more = self.terms
        is_copy = name == "cast" and operands[0].buffer.dtype == result.dtype
        return operands[0] if is_copy and not more and not self.fold else None


@dataclasses.dataclass(eq=False)
class Call:
    """Of a Python function on arrays, or of the kernel of that name."""

    function: Callable[..., Sequence[Any]] | str
    outputs: Sequence[View]
    inputs: Sequence[View]


@dataclasses.dataclass(eq=False)
class Loop:
    """While the first of `outputs` is true, runs `body` and then gives them the `results`."""

    outputs: Sequence[View]
    body: list["Step"]
    results: Sequence[View]

    @property
    def inputs(self) -> Sequence[View]:
        return [*self.outputs, *self.results, *(x for step in self.body for x in step.inputs)]


Step: TypeAlias = Elementwise | Call | Loop


def copy(out: View, source: View) -> Elementwise:
    return Elementwise(out, [Term("cast", out.buffer, (source,))])


def loops_of(steps: Sequence[Step]) -> Iterator[Loop]:
    """At any depth."""
    for step in steps:
        if isinstance(step, Loop):
            yield step
            yield from loops_of(step.body)


def axes_of(views: Sequence[View]) -> list[tuple[int, Shape]]:
    """As few axes as cover views of one shape: the size of each, and its stride in each view."""
    axes: list[tuple[int, Shape]] = []
    for size, strides in zip(
        views[0].shape, zip(*(x.strides for x in views), strict=True), strict=True
    ):
        if size > 1 and axes and axes[-1][1] == tuple(size * stride for stride in strides):
            axes[-1] = axes[-1][0] * size, strides
        elif size > 1:
            axes.append((size, strides))
    return axes or [(1, (1,) * len(views))]


@functools.cache
def _row_major(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape))
