"""Compares a NumPy program with TensorFlow, node by node.

A policy's outputs say little: exploration hides the network, and after an argmax a rounding error
looks like a fault. So the program runs as it does in acting, and TensorFlow's kernel for each node
is given the values that the node's inputs had in that run. No error builds up from node to node.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from berus.agents.runtime.check_inputs import Trial
from berus.agents.runtime.graph_nodes import Node, in_tensorflow
from berus.agents.runtime.numpy_graph import NumpyGraph, Program
from berus.agents.runtime.numpy_ops import Op, Rejected
from berus.errors import Unsupported

_SUMS = frozenset(
    {"AddN", "AvgPool", "BatchMatMulV2", "Conv2D", "Cumsum", "Einsum", "MatMul", "Mean", "Sum"}
)
"""Their rounding errors go with the size of the terms, which can be far above that of the sum."""
_REFERENCES: dict[str, Callable[..., Any]] = {
    "Assert": lambda _, condition: tf.raw_ops.Assert(condition=condition, data=[condition]),
    "Const": lambda node: tf.make_ndarray(node.attributes["value"]),
    "Identity": lambda _, x: x,
    "ReadVariableOp": lambda _, x: x,
    "ResourceGather": lambda _, x, indices: tf.raw_ops.GatherV2(params=x, indices=indices, axis=0),
}
"""For the ops that need no kernel, and for those whose own takes other arguments than the node."""


def check(
    program: Program, nodes: Sequence[Node], trials: Iterable[Trial], outputs: Sequence[str]
) -> None:
    """Raises `Unsupported` at the first difference."""
    run = _Run(program)
    graph = NumpyGraph(program, run.recorded)
    with tf.device("CPU"):
        for trial in trials:
            graph.set_weights(run.feed(trial.weights))
            for inputs in trial.inputs:
                results = graph.run(*run.feed(inputs))
                for node in nodes:
                    run.compare(node)
                if not _same(results, [run.passed_on[program.register(name)] for name in outputs]):
                    raise Unsupported("a mix-up of its outputs on NumPy")


class _Run:
    """The latest value in each of a program's registers."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._rng = np.random.default_rng(0)
        self._computed = list(program.values)
        """None where the op rejected its inputs."""
        self.passed_on = list(program.values)
        """What later ops were given. One NaN or bad index must not hide the rest of the graph."""
        self._compared: dict[str, list[Any]] = {}

    def feed(self, arrays: Mapping[str, Any]) -> list[Any]:
        for name, array in arrays.items():
            self.passed_on[self._program.register(f"{name}:0")] = array
        return list(arrays.values())

    def recorded(self, register: int, op: Op) -> Op:
        def record(*arguments: Any) -> Any:
            try:
                self._computed[register] = value = op(*arguments)
            except Rejected:
                self._computed[register], value = None, self._program.values[register]
            self.passed_on[register] = _tame(value, self._rng)
            return self.passed_on[register]

        return record

    def compare(self, node: Node) -> None:
        sources = [self._program.register(name) for name in node.inputs]
        inputs = [self.passed_on[source] for source in sources]

        def result(index: int) -> Any:
            register = self._program.register(f"{node.name}:{index}")
            return (self.passed_on if register in sources else self._computed)[register]

        seen = [result(0), *inputs]
        # In acting, what NumPy rejects goes to TensorFlow, so that cannot make a difference.
        if seen[0] is None or _same(seen, self._compared.get(node.name, [])):
            return
        self._compared[node.name] = seen
        for index, theirs in enumerate(_reference(node, inputs)):
            ours = result(index)
            if _agree(ours, theirs, 0):
                continue
            terms = _reference(node, list(map(_size, inputs)))[0] if node.op in _SUMS else 0
            if not _agree(ours, theirs, terms):
                raise Unsupported(f"a difference between NumPy's {node.op} and TensorFlow's")


def _reference(node: Node, inputs: list[Any]) -> list[Any]:
    """The node's outputs in TensorFlow."""
    run: Callable[..., Any] = _REFERENCES.get(node.op, in_tensorflow)
    try:
        outputs = run(node, *inputs)
    except tf.errors.OpError as error:
        raise Unsupported(f"an error in TensorFlow's {node.op} that NumPy's lacks") from error
    if outputs is None:
        return []
    listed = outputs if isinstance(outputs, list) else [outputs]
    return [np.asarray(x) if isinstance(x, tf.Tensor) else x for x in listed]


def _tame(value: Any, rng: np.random.Generator) -> Any:
    """Replaces NaNs, floats near overflow, and the subnormals that TensorFlow takes for zero."""
    if isinstance(value, list) or value.dtype.kind != "f":
        return value
    size, limits = np.abs(value), np.finfo(value.dtype)
    usable = (size < limits.max ** (1 / 3)) & ((size >= limits.tiny) | (size == 0))
    if usable.all():
        return value
    return np.where(usable, value, np.asarray(rng.standard_normal(value.shape), value.dtype))


def _size(x: Any) -> Any:
    return np.abs(x) if x.dtype.kind == "f" else x


def _same(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


def _agree(ours: Any, theirs: Any, terms: Any) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if ours is theirs or np.array_equal(ours, theirs):
        return True
    if ours.dtype.kind != "f":
        return False
    relative, absolute = (2e-2, 4e-3) if ours.dtype == np.float16 else (1e-3, 1e-5)
    close = np.abs(ours - theirs) <= relative * np.abs(theirs) + absolute * (1 + terms)
    alike = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    return bool(np.all(alike | (close & np.isfinite(theirs))))
