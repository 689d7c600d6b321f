"""Runs a TensorFlow graph on NumPy, as one straight run of calls."""

import enum
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from berus.agents import _numpy_ops as ops
from berus.agents._numpy_ops import Op, Unsupported

_HARMLESS = frozenset({"Assert", "NoOp", "Placeholder"})

_SMALL = 4096


class _Instruction(NamedTuple):
    op: Op
    sources: list[int]
    place: int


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
        self._changes = [_Changes.EVERY_CALL] * len(inputs) + [_Changes.WITH_WEIGHTS] * len(weights)
        self._places = {name: place for place, name in enumerate([*inputs, *weights])}
        self._programs: dict[_Changes, list[_Instruction]] = {kind: [] for kind in _Changes}
        for node in graph_def.node:  # A traced graph lists each node after its inputs.
            if node.op not in _HARMLESS:
                self._add_node(node)
        self._names: dict[str, Any] = {f"v{place}": x for place, x in enumerate(self._values)}
        results = [self._place(name) for name in outputs]
        self.run = self._function(_Changes.EVERY_CALL, range(len(inputs)), results)
        """From the inputs, as arguments, to a list of the outputs."""
        derived = [p for p, changes in enumerate(self._changes) if changes is _Changes.WITH_WEIGHTS]
        self._derive = self._function(_Changes.WITH_WEIGHTS, derived[: len(weights)], derived)
        self._derived_names = [f"v{place}" for place in derived]
        del self._values

    def set_weights(self, weights: Sequence[Any]) -> None:
        self._names.update(zip(self._derived_names, self._derive(*weights), strict=True))

    def _function(self, kind: _Changes, arguments: Iterable[int], results: list[int]) -> Op:
        """Python source runs in a fraction of the time of a loop over the instructions.

        It holds nothing from the graph but numbers: v3 is the value at place 3, and f3 its op.
        """

        def listed(places: Iterable[int]) -> str:
            return ", ".join(f"v{place}" for place in places)

        lines = [f"def {kind.name}({listed(arguments)}):"]
        for op, sources, place in self._programs[kind]:
            self._names[f"f{place}"] = op
            lines.append(f" v{place} = f{place}({listed(sources)})")
        exec("\n".join([*lines, f" return [{listed(results)}]"]), self._names)
        return self._names[kind.name]  # type: ignore[no-any-return]

    def _add_node(self, node: Any) -> None:
        sources = [self._place(name) for name in node.input if not name.startswith("^")]
        if node.op in ops.PASS_THROUGH:
            self._places[node.name] = sources[0]
            return
        op = ops.numpy_op(node)
        if op in ops.PRODUCTS and ops.worth_gathering(*(self._values[s] for s in sources)):
            op = ops.gathering_product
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

        def fitted(source: int) -> int:
            value = self._values[source]
            if value.shape == shape:
                return source
            if self._changes[source] is not _Changes.EVERY_CALL:
                return self._add(lambda x: np.full(shape, x), [source])
            return self._add(np.ndarray.squeeze, [source]) if lone and value.size == 1 else source

        # Nearly as quick is a number with no axes beside a full array of the same dtype.
        values = [self._values[source] for source in sources]
        lone = math.prod(shape) > 1 and any(x.shape == shape for x in values)
        lone &= all(x.dtype == values[0].dtype and x.ndim for x in values)
        return list(map(fitted, sources))

    def _add(self, op: Op, sources: list[int], *, fixed: bool = False) -> int:
        place = len(self._values)
        changes = max((self._changes[source] for source in sources), default=_Changes.NEVER)
        self._values.append(op(*(self._values[source] for source in sources)))
        self._changes.append(_Changes.NEVER if fixed else changes)
        self._programs[self._changes[place]].append(_Instruction(op, sources, place))
        return place

    def _place(self, name: str) -> int:
        try:
            return self._places[name.removesuffix(":0")]
        except KeyError:
            raise Unsupported(f"the tensor {name}") from None
