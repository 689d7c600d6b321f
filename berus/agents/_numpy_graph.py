"""Runs a TensorFlow graph on NumPy, at a few hundred nanoseconds of overhead per op."""

import enum
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from berus.agents import _numpy_ops as ops
from berus.agents._numpy_ops import Op, Unsupported

_HARMLESS = frozenset({"Assert", "NoOp", "Placeholder"})

_SMALL = 4096

_Instruction = tuple[Op, Callable[[list[Any]], Sequence[Any]], int]


class _Changes(enum.IntEnum):
    NEVER = 0
    WITH_WEIGHTS = 1
    EVERY_CALL = 2


class NumpyGraph:
    """Computes each value only as often as it can change. Inputs keep the shapes of the examples.

    Raises `Unsupported` for a graph with control flow, random ops, assignments or unusual ops.
    """

    def __init__(
        self,
        graph_def: Any,
        inputs: dict[str, Any],
        weights: dict[str, Any],
        outputs: Sequence[str],
    ) -> None:
        """`inputs` and `weights` map the names of placeholders to example values."""
        self._values = [*inputs.values(), *weights.values()]
        self._inputs = slice(0, len(inputs))
        self._weights = slice(len(inputs), len(self._values))
        self._changes = [_Changes.EVERY_CALL] * len(inputs) + [_Changes.WITH_WEIGHTS] * len(weights)
        self._places = {name: place for place, name in enumerate([*inputs, *weights])}
        self._programs: dict[_Changes, list[_Instruction]] = {kind: [] for kind in _Changes}
        for node in graph_def.node:  # A traced graph lists each node after its inputs.
            if node.op not in _HARMLESS:
                self._add_node(node)
        self._read_outputs = _reader([self._place(name) for name in outputs])
        self._every_call = self._programs[_Changes.EVERY_CALL]

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        values = self._values
        values[self._inputs] = inputs
        for op, read, place in self._every_call:
            values[place] = op(*read(values))
        return self._read_outputs(values)

    def set_weights(self, weights: Sequence[Any]) -> None:
        self._values[self._weights] = weights
        for op, read, place in self._programs[_Changes.WITH_WEIGHTS]:
            self._values[place] = op(*read(self._values))

    def _add_node(self, node: Any) -> None:
        sources = [self._place(name) for name in node.input if not name.startswith("^")]
        if node.op in ops.PASS_THROUGH:
            self._places[node.name] = sources[0]
            return
        op = ops.numpy_op(node)
        if node.op in ops.TAKES_A_ZERO:
            zero = self._values[sources[0]].dtype.type
            sources.append(self._add(zero, []))
        for position in ops.STATIC_ARGUMENTS.get(node.op, ()):
            sources[position] = self._static(sources[position], node.op)
        if (isinstance(op, np.ufunc) and op.signature is None) or op is np.where:
            sources = self._broadcast(sources)
        place = self._add(op, sources, fixed=node.op == "Shape")
        if node.op in ops.SEVERAL_OUTPUTS:
            count = len(self._values[place])
            parts = [self._add(operator.itemgetter(i), [place]) for i in range(count)]
            self._places.update({f"{node.name}:{i}": part for i, part in enumerate(parts)})
            place = parts[0]
        self._places[node.name] = place

    def _static(self, source: int, op: str) -> int:
        if self._changes[source] is not _Changes.NEVER:
            raise Unsupported(f"a {op} whose axis or shape varies")
        return self._add(lambda x: tuple(x.tolist()) if x.ndim else x.item(), [source])

    def _broadcast(self, sources: list[int]) -> list[int]:
        """Expands small constants and weights ahead of time. NumPy is quickest on equal shapes."""
        shape = np.broadcast_shapes(*(self._values[source].shape for source in sources))
        if math.prod(shape) > _SMALL:
            return sources
        return [
            source
            if self._changes[source] is _Changes.EVERY_CALL
            else self._add(lambda x: np.full(shape, x), [source])
            for source in sources
        ]

    def _add(self, op: Op, sources: list[int], *, fixed: bool = False) -> int:
        read, place = _reader(sources), len(self._values)
        changes = max((self._changes[source] for source in sources), default=_Changes.NEVER)
        self._values.append(op(*read(self._values)))
        self._changes.append(_Changes.NEVER if fixed else changes)
        self._programs[self._changes[place]].append((op, read, place))
        return place

    def _place(self, name: str) -> int:
        try:
            return self._places[name.removesuffix(":0")]
        except KeyError:
            raise Unsupported(f"the tensor {name}") from None


def _reader(places: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
