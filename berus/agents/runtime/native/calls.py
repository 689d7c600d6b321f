"""Chooses the kernel for a step, and its parameters."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from berus.agents.runtime.native import kernels, ufuncs
from berus.agents.runtime.native.steps import Call, Elementwise, View, axes_of
from berus.assembly import cpu_has

LANES = 16 if cpu_has("avx512f") else 8
"""The float32s in a vector register. There are twice as many registers."""

_LEAST_HALVED = 2**19
"""With fewer multiplications, a second core saves less than it takes to fetch the operands."""
_SUMS = 4
"""A long reduction keeps so many vectors of partial sums, so as not to wait for each addition."""


class Invocation(NamedTuple):
    kernel: int
    parameters: list[int | View]
    """A view stands for its place."""


def overrun(size: int) -> int:
    """How many numbers past the end of a buffer of that size a kernel may write."""
    return LANES * (_SUMS if size >= _SUMS * LANES else 1)


def invocations(step: Elementwise | Call) -> Iterator[Invocation]:
    if isinstance(step, Elementwise):
        yield from _elementwise(step)
    elif step.function in ("product", "sparse_product"):
        [out], (a, b) = step.outputs, step.inputs
        yield _product(out, a, b, sparse=step.function != "product")
    elif step.function == "take":
        [out], (table, indices) = step.outputs, step.inputs
        (stack, count, length), dtype = out.shape, out.buffer.dtype
        sizes = stack, count, table.shape[1], length, length * dtype.itemsize
        yield Invocation(kernels.rows_by_index("take", dtype, LANES), [*sizes, out, table, indices])
    elif step.function in ("put", "add"):
        rows, indices, table = step.inputs
        (limit, length), dtype = table.shape, table.buffer.dtype
        for start, size, lanes in _exactly(length):
            kernel = kernels.rows_by_index(step.function, dtype, lanes)
            places = _moved(rows, start), _moved(table, start), indices
            yield Invocation(
                kernel, [1, indices.size, limit, size, length * dtype.itemsize, *places]
            )
    else:
        yield Invocation(kernels.condition(), list(step.inputs))


def halves(step: Elementwise | Call) -> list[Invocation]:
    """For a large product, two invocations that can run at the same time in its place."""
    if not isinstance(step, Call) or step.function != "product":
        return []
    [out], (a, b) = step.outputs, step.inputs
    axis = int(out.shape[0] % 2)
    if a.size * b.shape[2] < _LEAST_HALVED or out.shape[axis] < 2:
        return []
    middle = out.shape[axis] // 2
    return [
        _product(_part(out, axis, *span), _part(a, axis, *span), b if axis else _part(b, 0, *span))
        for span in ((0, middle), (middle, out.shape[axis]))
    ]


def _elementwise(step: Elementwise) -> Iterator[Invocation]:
    views = [step.out, *dict.fromkeys(step.inputs)]
    axes = axes_of(views)
    length, last = axes[-1]
    is_scalar = any(ufuncs.is_scalar(term.name, term.result.dtype) for term in step.terms)
    if step.copied and (swap := _transposition(views, axes)):
        yield swap
        return
    if is_scalar or not {*last} <= {0, 1}:
        pieces = [(0, length, 1)]
    elif step.fold:
        pieces = [(0, length, _SUMS * LANES if length >= _SUMS * LANES * (2 - last[0]) else LANES)]
    else:
        pieces = [(0, length, LANES)] if step.out.is_whole else _exactly(length)

    positions = {view: at for at, view in enumerate(views[1:])}
    made = {term.result: at for at, term in enumerate(step.terms[:-1], len(positions))}
    terms = tuple(
        (name, result.dtype, tuple(made.get(x.buffer) or positions[x] for x in operands))
        for name, result, operands in step.terms
    )
    order = sorted(range(len(axes)), key=lambda axis: not axes[axis][1][0])  # The folded go last.
    kept = sum(bool(strides[0]) for _, strides in axes)
    for start, size, lanes in pieces:
        axes[-1] = size, last
        parameters: list[int | View] = [axes[axis][0] for axis in order]
        for at, view in enumerate(views):
            strides = (axes[axis][1][at] * view.buffer.dtype.itemsize for axis in order)
            parameters += [_moved(view, start * last[at]), *strides]
        kinds = [(x.buffer.dtype, lanes > 1 and not s) for x, s in zip(views, last, strict=True)]
        formula = kernels.Formula(tuple(kinds[1:]), terms, step.fold)
        across = order.index(len(axes) - 1)
        kernel = kernels.elementwise(formula, kept, len(axes) - kept, lanes, across)
        yield Invocation(kernel, parameters)


def _transposition(views: list[View], axes: list[tuple[int, tuple[int, ...]]]) -> Invocation | None:
    if len(axes) not in (2, 3):
        return None
    (stack, by_stack), (rows, by_row), (columns, by_column) = [(1, (0, 0)), *axes][-3:]
    if (
        by_row[1] != 1
        or by_column[0] != 1
        or not by_column[1]
        or min(rows, columns) < kernels.BLOCK
    ):
        return None
    (out, source), dtype = views, views[0].buffer.dtype
    strides = [dtype.itemsize * x for x in (by_stack[0], by_row[0], by_stack[1], by_column[1])]
    parameters: list[int | View] = [stack, rows, columns, out, *strides[:2], source, *strides[2:]]
    return Invocation(kernels.transposition(dtype), parameters)


def _product(out: View, a: View, b: View, sparse: bool = False) -> Invocation:
    (stack, rows, columns), dtype = out.shape, out.buffer.dtype
    tile = _tile(1 if sparse else rows, columns, LANES * 4 // dtype.itemsize, 2 * LANES)
    parameters: list[int | View] = [stack, rows, columns, a.shape[2]]
    for view, count in (out, 2), (a, 3), (b, 2):
        parameters += [view, *(dtype.itemsize * stride for stride in view.strides[:count])]
    return Invocation(kernels.product(dtype, *tile, sparse), parameters)


@functools.cache
def _tile(rows: int, columns: int, lanes: int, registers: int) -> tuple[int, int, int]:
    """The height, the width and the lanes that take the fewest turns of a multiplier."""
    lanes = min(lanes, 1 << (columns - 1).bit_length())

    def turns(tile: tuple[int, int]) -> tuple[int, int]:
        height, vectors = tile
        count = math.ceil(rows / height) * math.ceil(columns / lanes / vectors)
        loads = height + vectors
        # A CPU starts two multiplications in a cycle, and each takes four or five.
        return count * max(height * vectors, loads + 2, 9), count * loads

    tiles = [
        (height, vectors)
        for height in range(1, min(rows, 8) + 1)
        for vectors in range(1, min(max(columns // lanes, 1), 8) + 1)
        if (height + 1) * vectors < registers
    ]
    height, vectors = min(tiles, key=turns)
    return height, min(vectors * lanes, columns), lanes


def _exactly(length: int) -> list[tuple[int, int, int]]:
    """The start, the size and the lanes of pieces that cover a row, and nothing after it."""
    whole = length - length % LANES
    return [piece for piece in ((0, whole, LANES), (whole, length - whole, 1)) if piece[1]]


def _part(view: View, axis: int, start: int, stop: int) -> View:
    shape = (*view.shape[:axis], stop - start, *view.shape[axis + 1 :])
    return _moved(view, start * view.strides[axis])._replace(shape=shape)


def _moved(view: View, distance: int) -> View:
    return view._replace(offset=view.offset + distance) if distance else view
