"""A binary tree of sums, for drawing in proportion to weights. Its two loops are machine code."""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from berus.assembly import Function, Vector

_INT, _FLOAT = np.dtype(np.int64), np.dtype(np.float64)
_Kernel = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p)


class SumTree:
    """Node 1 is the root, and node n is the sum of nodes 2n and 2n + 1.

    A leaf's weight is its priority to the power of `exponent`, or 0 for a priority of 0. A changed
    node is summed again from its children, so no rounding error builds up.
    """

    def __init__(self, size: int, exponent: float) -> None:
        # These bounds on priorities keep a sum of weights finite, and a fraction of one above 0.
        most = 1e290 ** (1 / max(exponent, 1))
        self._weighting = exponent, 1 / most, most
        self._depth = size.bit_length()
        self._nodes = np.zeros(2 << self._depth)
        self._address = self._nodes.ctypes.data

    @property
    def total(self) -> float:
        return self._nodes.item(1)

    def assign(self, leaves: Any, priorities: Any) -> None:
        """They must be int64s below its size, and as many float64s."""
        if len(leaves):
            head = struct.pack("2q3d", self._depth, len(leaves), *self._weighting)
            _assign()(self._address, head + leaves.tobytes() + priorities.tobytes())

    def find(self, fractions: Any) -> Any:
        """The leaf at each fraction of the total, which must not be 0. None has a weight of 0.

        Each of the `fractions` is replaced by its leaf's share of the total.
        """
        leaves = np.empty(len(fractions), _INT)
        places = _address(leaves) - self._address, _address(fractions) - self._address
        _find()(self._address, struct.pack("4q", self._depth, len(leaves), *places))
        return leaves


@functools.cache
def _assign() -> Callable[[int, bytes], int]:
    """The depth and the count; the exponent and the bounds; all the leaves, and all priorities."""
    code = Function()
    depth, count = code.numbers(2)
    exponent, least, most = (code.vector(bits).view(_FLOAT) for bits in code.numbers(3))
    leaves, first_leaf = code.moved("%list", 5, 8), _first_leaf(code, depth)
    priorities = code.moved(leaves, count, 8)

    def climb(_: str, node: Vector, total: Vector) -> list[Vector]:
        total += _value(node ^ 1)
        code.store(_place(node >> 1), total)
        return [node >> 1, total]

    def assign(index: str) -> None:
        node = first_leaf + code.load(code.moved(leaves, index, 8), _INT, 1)
        priority = code.load(code.moved(priorities, index, 8), _FLOAT, 1)
        bounded = least.where(priority < least, most.where(priority > most, priority))
        weight = bounded.call("pow", exponent).where(priority > 0, 0)
        code.store(_place(node), weight)
        code.loop(depth, 1, climb, [node, weight])

    code.loop(count, 1, assign)
    return _Kernel(code.compiled())


@functools.cache
def _find() -> Callable[[int, bytes], int]:
    """The depth and the count, and the places of the leaves and of the fractions.

    All go down a level before any goes down the next, so that their reads of memory overlap.
    """
    code = Function()
    root = code.constant(1, _INT, 1)
    (depth, count), leaves, fractions = code.numbers(2), code.array(), code.array()
    total, first_leaf = _value(root), _first_leaf(code, depth)

    def for_each(change: Callable[[Vector, Vector], tuple[Vector, Vector]]) -> None:
        def one(index: str) -> None:
            places = code.moved(leaves, index, 8), code.moved(fractions, index, 8)
            node, rest = change(code.load(places[0], _INT, 1), code.load(places[1], _FLOAT, 1))
            code.store(places[0], node)
            code.store(places[1], rest)

        code.loop(count, 1, one)

    def descend(node: Vector, rest: Vector) -> tuple[Vector, Vector]:
        left, right = _value(node << 1), _value((node << 1) + 1)
        goes_right = rest.apply("greater_equal", left).apply("bitwise_and", right > 0)
        return (node << 1) + goes_right.cast(_INT), rest - left * goes_right.cast(_FLOAT)

    for_each(lambda _, fraction: (root, fraction * total))
    code.loop(depth, 1, lambda _: for_each(descend))
    for_each(lambda node, _: (node - first_leaf, _value(node) / total))
    return _Kernel(code.compiled())


def _first_leaf(code: Function, depth: str) -> Vector:
    return code.constant(1, _INT, 1) << code.vector(depth)


def _place(node: Vector) -> str:
    return node.function.moved("%arena", node.first(), 8)


def _value(node: Vector) -> Vector:
    return node.function.load(_place(node), _FLOAT, 1)


def _address(array: Any) -> int:
    """Several times as quick as `array.ctypes.data`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))
