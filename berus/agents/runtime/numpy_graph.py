"""Runs a TensorFlow graph on NumPy, as one straight run of calls."""

import enum
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from berus.agents.runtime import numpy_ops as ops
from berus.agents.runtime.graph_nodes import Node
from berus.agents.runtime.numpy_ops import Op
from berus.errors import Unsupported
from berus.layout import ArraySpec

_DTYPES = frozenset(map(np.dtype, "?bhiqBHIQefd"))
"""Booleans, and NumPy's own integers and real floats."""
_SMALL = 4096


class _Instruction(NamedTuple):
    op: Op
    sources: list[int]
    register: int


class _Changes(enum.IntEnum):
    NEVER = 0
    WITH_WEIGHTS = 1
    EVERY_CALL = 2


class Program:
    """A graph's translation. It computes each value only as often as that can change.

    Each value lives in a numbered register. Raises `Unsupported` for a graph with control flow,
    side effects, shapes that vary or unusual ops.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        inputs: Mapping[str, ArraySpec],
        weights: Mapping[str, ArraySpec],
        constants: Mapping[str, Any],
        outputs: Sequence[str],
    ) -> None:
        """`inputs`, `weights` and `constants` are by the names of their placeholders."""
        self.values = [*map(stand_in, [*inputs.values(), *weights.values()]), *constants.values()]
        """By register, each constant, and a stand-in for each value that changes."""
        self._changes = [_Changes.EVERY_CALL] * len(inputs) + [_Changes.WITH_WEIGHTS] * len(weights)
        self._changes += [_Changes.NEVER] * len(constants)
        placeholders = enumerate([*inputs, *weights, *constants])
        self._registers = {f"{name}:0": register for register, name in placeholders}
        self._programs: dict[_Changes, list[_Instruction]] = {kind: [] for kind in _Changes}
        for node in nodes:
            self._add_node(node)
        self.ops: dict[int, Op] = {}
        derived = [p for p, kind in enumerate(self._changes) if kind is _Changes.WITH_WEIGHTS]
        results = [self.register(name) for name in outputs]
        self.num_inputs = len(inputs)
        read = {source for step in self._programs[_Changes.EVERY_CALL] for source in step.sources}
        self.derived = sorted(read.union(results).intersection(derived))
        """Of the registers that change with the weights, those that a call reads."""
        self.code = [
            self._code(_Changes.EVERY_CALL, range(len(inputs)), results),
            self._code(_Changes.WITH_WEIGHTS, derived[: len(weights)], self.derived),
        ]

    def register(self, tensor: str) -> int:
        try:
            return self._registers[tensor]
        except KeyError:
            raise Unsupported(f"the tensor {tensor}") from None

    def _code(self, kind: _Changes, arguments: Iterable[int], results: list[int]) -> CodeType:
        """Python source runs in a fraction of the time of a loop over the instructions.

        It holds nothing from the graph but numbers: v3 is the value in register 3, and f3 its op.
        """

        def listed(registers: Iterable[int]) -> str:
            return ", ".join(f"v{register}" for register in registers)

        lines = [f"def function({listed(arguments)}):"]
        for op, sources, register in self._programs[kind]:
            self.ops[register] = op
            lines.append(f" v{register} = f{register}({listed(sources)})")
        return compile("\n".join([*lines, f" return [{listed(results)}]"]), "<policy>", "exec")

    def _add_node(self, node: Node) -> None:
        sources = [self.register(name) for name in node.inputs]
        results = sources if node.op in ops.PASS_THROUGH else self._translate(node, sources)
        self._registers.update({f"{node.name}:{i}": register for i, register in enumerate(results)})

    def _translate(self, node: Node, sources: list[int]) -> list[int]:
        op = ops.numpy_op(node)
        if op in ops.PRODUCTS and ops.suits_sparse_matmul(*(self.values[s] for s in sources)):
            op = ops.sparse_matmul
        if node.op in ops.TAKES_A_ZERO:
            zero = self.values[sources[0]].dtype.type
            sources.append(self._add(zero, []))
        for position in ops.STATIC_ARGUMENTS.get(node.op, ()):
            sources[position] = self._static(sources[position], node.op)
        if (isinstance(op, np.ufunc) and op.signature is None) or op is np.where:
            sources = self._broadcast(sources)
        register = self._add(op, sources, fixed=node.op == "Shape")
        if node.op in ops.SEVERAL_OUTPUTS:
            count = len(self.values[register])
            return [self._add(operator.itemgetter(i), [register]) for i in range(count)]
        if node.op != "Const" and self.values[register].dtype not in _DTYPES:
            raise Unsupported(f"a tensor of {self.values[register].dtype}")
        return [register]

    def _static(self, source: int, op: str) -> int:
        if self._changes[source] is not _Changes.NEVER:
            raise Unsupported(f"a {op} whose axis or shape varies")
        return self._add(lambda x: tuple(x.tolist()) if x.ndim else x.item(), [source])

    def _broadcast(self, sources: list[int]) -> list[int]:
        """Expands small constants and weights ahead of time. NumPy is quickest on equal shapes."""
        shape = np.broadcast_shapes(*(self.values[source].shape for source in sources))
        if math.prod(shape) > _SMALL:
            return sources

        def fitted(source: int) -> int:
            value = self.values[source]
            if value.shape == shape:
                return source
            if self._changes[source] is not _Changes.EVERY_CALL:
                return self._add(lambda x: np.full(shape, x), [source])
            return self._add(np.ndarray.squeeze, [source]) if lone and value.size == 1 else source

        # Nearly as quick is a number with no axes beside a full array of the same dtype.
        values = [self.values[source] for source in sources]
        lone = math.prod(shape) > 1 and any(x.shape == shape for x in values)
        lone &= all(x.dtype == values[0].dtype and x.ndim for x in values)
        return list(map(fitted, sources))

    def _add(self, op: Op, sources: list[int], *, fixed: bool = False) -> int:
        register = len(self.values)
        changes = max((self._changes[source] for source in sources), default=_Changes.NEVER)
        self._changes.append(_Changes.NEVER if fixed else changes)
        value = op(*(self.values[source] for source in sources))
        self.values.append(value if self._changes[register] is _Changes.NEVER else stand_in(value))
        self._programs[self._changes[register]].append(_Instruction(op, sources, register))
        return register


class NumpyGraph:
    """A program with weights of its own. Either of its functions can raise `Rejected`."""

    def __init__(self, program: Program, wrap: Callable[[int, Op], Op] = lambda _, op: op) -> None:
        """`wrap` gives the function to call for an op, from the register of its result."""
        self._names: dict[str, Any] = {
            f"v{register}": x for register, x in enumerate(program.values)
        }
        self._names.update(
            {f"f{register}": wrap(register, op) for register, op in program.ops.items()}
        )
        self._derived = program.derived
        self.run, self._derive = map(self._function, program.code)
        """`run` maps the inputs, as arguments, to a list of the outputs."""

    def set_weights(self, weights: Sequence[Any]) -> None:
        self.assign(self.derive(weights))

    def derive(self, weights: Sequence[Any]) -> dict[int, Any]:
        """By register, what a call needs of the weights."""
        return dict(zip(self._derived, self._derive(*weights), strict=True))

    def assign(self, values: Mapping[int, Any]) -> None:
        self._names.update({f"v{register}": value for register, value in values.items()})

    def _function(self, code: CodeType) -> Op:
        exec(code, self._names)
        # Left in its own globals, it would keep the weights alive until a garbage collection.
        return self._names.pop("function")  # type: ignore[no-any-return]


def stand_in(like: Any) -> Any:
    """An array that takes no memory and that no op rejects: 0 as an index, true as a condition."""
    if isinstance(like, list):
        return list(map(stand_in, like))
    return np.broadcast_to(np.array(like.dtype == bool, like.dtype), like.shape)
