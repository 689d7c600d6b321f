"""Loops over arrays in machine code, and the loop that calls a list of them.

Sizes and places are parameters, so a kernel is compiled once in a process and serves every shape.
Places and strides are in bytes. Each function here gives a kernel's address, and its docstring ends
with the parameters. A kernel returns 0 if it fails. One that works on several lanes at a time reads
and writes past the end of a row, and takes the rows in order.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from berus.agents.runtime.native import ufuncs
from berus.assembly import BOOL, Dtype, Function, Scalar, Vector, cpu_has

BLOCK = 8
"""The side of the squares that `transposition` moves."""

_INDEX, _INT = np.dtype(np.int64), np.dtype(np.int32)
_FLUSH_SUBNORMALS = 0x8040


class Formula(NamedTuple):
    """What `elementwise` computes."""

    operands: tuple[tuple[Dtype, bool], ...]
    """The dtype of each, and whether it is the same in all lanes."""
    terms: tuple[tuple[str, Dtype, tuple[int, ...]], ...]
    """A name and a dtype for `ufuncs.apply`, and positions in the operands and then the terms."""
    fold: str | None
    """The ufunc that reduces the last term over the folded axes."""


@functools.cache
def elementwise(formula: Formula, kept: int, folded: int, lanes: int, across: int) -> int:
    """Loops over `kept` axes and then `folded` ones. The lanes lie along the axis `across`.

    The sizes of the axes; then for the result and for each operand, its place and its strides.
    """
    code, rank, dtype = Function(), kept + folded, formula.terms[-1][1]
    sizes = code.numbers(rank)
    kinds = [(dtype, across >= kept), *formula.operands]
    arrays = [(code.array(), code.numbers(rank)) for _ in kinds]
    strides: list[list[Scalar]] = [list(own) for _, own in arrays]
    for own, (kind, is_same) in zip(strides, kinds, strict=True):
        if lanes > 1:
            own[across] = 0 if is_same else kind.itemsize
    indices: dict[int, str] = {}

    def nest(axes: range, inner: Callable[..., Any], places: list[str], *carried: Vector) -> Any:
        def turn(index: str, *carried: Vector) -> Any:
            indices[axis] = index
            moved = [code.moved(p, index, s[axis]) for p, s in zip(places, strides, strict=True)]
            return nest(axes[1:], inner, moved, *carried)

        if not axes:
            return inner(places, *carried)
        axis = axes[0]
        return code.loop(sizes[axis], lanes if axis == across else 1, turn, carried)

    def term(places: list[str]) -> Vector:
        values = [
            _repeated(code, place, kind, lanes) if is_same else code.load(place, kind, lanes)
            for place, (kind, is_same) in zip(places[1:], formula.operands, strict=True)
        ]
        for name, result, positions in formula.terms:
            values.append(ufuncs.apply(name, [values[at] for at in positions], result))
        return values[-1]

    def fold(*pair: Vector) -> Vector:
        return ufuncs.apply(str(formula.fold), pair, dtype)

    def add_term(places: list[str], total: Vector) -> list[Vector]:
        value = term(places)
        if across >= kept:
            is_inside = _lanes_before(code, sizes[across], indices[across], lanes)
            value = value.where(is_inside, _identity(formula.fold, dtype))
        return [fold(total, value)]

    def element(places: list[str]) -> None:
        if not folded:
            return code.store(places[0], term(places))
        start = code.constant(_identity(formula.fold, dtype), dtype, lanes)
        [total] = nest(range(kept, rank), add_term, places, start)
        while across >= kept and (half := total.lanes // 2):
            total = fold(total.take(range(half)), total.take(range(half, 2 * half)))
        return code.store(places[0], total)

    nest(range(kept), element, [place for place, _ in arrays])
    return code.compiled()


@functools.cache
def product(dtype: Dtype, rows: int, width: int, lanes: int, sparse: bool) -> int:
    """`a @ b` for two stacks of matrices, in tiles of `rows` by `width` that stay in registers.

    The last tile of a side overlaps the one before. If `sparse`, `rows` is 1, and the rows of `b`
    for which `a` is 0 are skipped.

    The sizes of the stack, rows, columns and inner axis. The place of the result, and its strides
    by stack and row. That of `a`, by stack, row and inner axis. That of `b`, by stack and row.
    """
    code, size = Function(), dtype.itemsize
    stack, height, length, depth = code.numbers(4)
    (out, out_by), (a, a_by), (b, b_by) = ((code.array(), code.numbers(n)) for n in (2, 3, 2))
    starts = range(0, width, lanes)

    def tile(matrix: str, column: str, row: str) -> None:
        column, row = _inside(code, column, width, length), _inside(code, row, rows, height)
        left = code.moved(code.moved(a, matrix, a_by[0]), row, a_by[1])
        lefts = [code.moved(left, i, a_by[1]) for i in range(rows)]
        right = code.moved(code.moved(b, matrix, b_by[0]), column, size)

        def add(k: str, *sums: Vector) -> Sequence[Vector]:
            def added() -> list[Vector]:
                at, old = code.moved(right, k, b_by[1]), iter(sums)
                parts = [code.load(code.moved(at, j, size), dtype, lanes) for j in starts]
                factors = (_repeated(code, code.moved(x, k, a_by[2]), dtype, lanes) for x in lefts)
                return [x.call("fmuladd", part, next(old)) for x in factors for part in parts]

            if not sparse:
                return added()
            counts = code.load(code.moved(left, k, a_by[2]), dtype, 1).cast(BOOL).first()
            return code.when(counts, added, sums)

        sums = iter(code.loop(depth, 1, add, [code.constant(0, dtype, lanes)] * rows * len(starts)))
        corner = code.moved(
            code.moved(code.moved(out, matrix, out_by[0]), row, out_by[1]), column, size
        )
        for i in range(rows):
            for j in starts:
                place = code.moved(code.moved(corner, i, out_by[1]), j, size)
                code.store(place, next(sums).take(range(min(lanes, width - j))))

    _nested(code, [(stack, 1), (length, width), (height, rows)], tile)
    return code.compiled()


@functools.cache
def transposition(dtype: Dtype) -> int:
    """Swaps the last two axes of a stack of matrices, whose sides are at least `BLOCK`.

    The sizes of the result's stack, rows and columns. For the result and then for the source, its
    place and its strides by stack and by its own rows.
    """
    code, size = Function(), dtype.itemsize
    stack, height, length = code.numbers(3)
    (out, out_by), (source, source_by) = ((code.array(), code.numbers(2)) for _ in range(2))

    def square(matrix: str, row: str, column: str) -> None:
        def rows_of(array: str, by: list[str], row: str, column: str) -> list[str]:
            corner = code.moved(
                code.moved(code.moved(array, matrix, by[0]), row, by[1]), column, size
            )
            return [code.moved(corner, i, by[1]) for i in range(BLOCK)]

        row, column = _inside(code, row, BLOCK, height), _inside(code, column, BLOCK, length)
        x = [code.load(place, dtype, BLOCK) for place in rows_of(source, source_by, column, row)]
        for bit in 1, 2, 4:  # Wherever a row's and a lane's numbers differ in it, both flip it.
            x = [
                x[i].take(
                    [BLOCK + (j ^ bit) if (i ^ j) & bit else j for j in range(BLOCK)], x[i ^ bit]
                )
                for i in range(BLOCK)
            ]
        for place, value in zip(rows_of(out, out_by, row, column), x, strict=True):
            code.store(place, value)

    _nested(code, [(stack, 1), (height, BLOCK), (length, BLOCK)], square)
    return code.compiled()


@functools.cache
def rows_by_index(name: str, dtype: Dtype, lanes: int) -> int:
    """For each int64 index, moves a row between a list and a table. Both are stacks.

    "take" is `list[i] = table[index]`, and "put" the reverse. Both fail on an index that is out of
    range. "add" is `table[index] += list[i]`, and skips such an index.

    The sizes of the stack, the list and the table; the numbers to move in a row, and its bytes; the
    places of the list, the table and the indices.
    """
    code = Function()
    stack, count, limit, length, stride = code.numbers(5)
    listed, table, indices = (code.array() for _ in range(3))

    def row(matrix: str, position: str) -> None:
        def row_of(array: str, rows: str, number: str) -> str:
            first = code.moved(array, code.let(f"mul i64 {matrix}, {rows}"), stride)
            return code.moved(first, number, stride)

        def move(column: str) -> None:
            source, target = (code.moved(x, column, dtype.itemsize) for x in ends)
            value = code.load(source, dtype, lanes)
            code.store(target, value + code.load(target, dtype, lanes) if name == "add" else value)

        index = code.load(code.moved(indices, position, 8), _INDEX, 1).first()
        ends = [row_of(listed, count, position), row_of(table, limit, index)]
        ends = ends[::-1] if name == "take" else ends
        is_inside = code.let(f"icmp ult i64 {index}, {limit}")
        if name != "add":
            code.require(is_inside)
        code.when(is_inside, lambda: code.loop(length, lanes, move))

    _nested(code, [(stack, 1), (count, 1)], row)
    return code.compiled()


@functools.cache
def condition() -> int:
    """Fails unless a boolean is true. Its place."""
    code = Function()
    code.require(code.load(code.array(), BOOL, 1).first())
    return code.compiled()


@functools.cache
def runner() -> int:
    """Calls kernels, from the entry that it is given until a distance is odd, and returns that.

    An entry is int64s: a kernel's address; the distances in bytes to the next entry if the kernel
    fails and if it does not; and its parameters. As in TensorFlow, subnormal numbers count as 0,
    since an x86 can be very slow on them.
    """
    code = Function()
    if is_x86 := cpu_has("sse2"):
        saved, mode = code.let("alloca i32"), code.let("alloca i32")
        code.write(f"call void @llvm.x86.sse.stmxcsr(ptr {saved})")
        code.store(mode, code.load(saved, _INT, 1).apply("bitwise_or", _FLUSH_SUBNORMALS))
        code.write(f"call void @llvm.x86.sse.ldmxcsr(ptr {mode})")
    code.write("""
        br label %turn
    turn:
        %at = phi ptr [%list, %entry], [%next, %turn]
        %kernel = load ptr, ptr %at
        %parameters = getelementptr i64, ptr %at, i64 3
        %outcome = call i64 %kernel(ptr %arena, ptr %parameters)
        %went_on = icmp ne i64 %outcome, 0
        %which = select i1 %went_on, i64 2, i64 1
        %place = getelementptr i64, ptr %at, i64 %which
        %distance = load i64, ptr %place
        %next = getelementptr i8, ptr %at, i64 %distance
        %stops = trunc i64 %distance to i1
        br i1 %stops, label %stop, label %turn
    stop:""")
    if is_x86:
        code.write(f"call void @llvm.x86.sse.ldmxcsr(ptr {saved})")
    return code.compiled("%distance")


def _nested(code: Function, axes: Sequence[tuple[str, int]], body: Callable[..., None]) -> None:
    """Calls `body` with an index for each axis, which is given by its size and its step."""
    if not axes:
        body()
    else:
        code.loop(*axes[0], lambda i: _nested(code, axes[1:], functools.partial(body, i)))


def _inside(code: Function, start: str, width: int, size: str) -> str:
    """Moves a tile back from over the edge."""
    return code.let(f"call i64 @llvm.smin(i64 {start}, i64 {code.let(f'sub i64 {size}, {width}')})")


def _repeated(code: Function, place: str, dtype: Dtype, lanes: int) -> Vector:
    return code.load(place, dtype, 1).take([0] * lanes)


def _lanes_before(code: Function, end: str, index: str, lanes: int) -> Vector:
    left = code.vector(code.let(f"sub i64 {end}, {index}")).cast(_INT)
    return left.take([0] * lanes) > list(range(lanes))


def _identity(name: str | None, dtype: Dtype) -> Any:
    if name not in ("maximum", "minimum") or dtype == BOOL:
        return name in ("multiply", "logical_and", "minimum")
    low, high = (
        (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return low if name == "maximum" else high
