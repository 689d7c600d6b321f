"""Runs a TensorFlow graph, with its loops and its variables, on tracers.

A value is a NumPy array if it is constant, or else a `Tracer`, a `TensorList` or a `Handle`.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from berus.agents.runtime import numpy_ops
from berus.agents.runtime.graph_nodes import Body, Library, Node, definition_of, in_tensorflow
from berus.agents.runtime.native import learning_ops
from berus.agents.runtime.native.learning_ops import TensorList, Unshaped
from berus.agents.runtime.native.tape import Tape
from berus.agents.runtime.native.tracer import Tracer, lift, traceable
from berus.agents.runtime.numpy_ops import Op
from berus.errors import Unsupported

_ASSIGNMENTS: dict[str, Op] = {
    "AssignAddVariableOp": np.add,
    "AssignSubVariableOp": np.subtract,
    "AssignVariableOp": lambda _, new: new,
}
_SHAPES = frozenset({"Shape", "ShapeN", "Size", "VariableShape"})


@dataclasses.dataclass(eq=False)
class Handle:
    """A variable."""

    value: Any
    is_assigned: bool = False


class Interpreter:
    """Like XLA, it ignores assertions."""

    def __init__(self, tape: Tape, library: Library) -> None:
        self._tape, self._library = tape, library

    def run(self, body: Body, arguments: Sequence[Any]) -> list[Any]:
        """The body's results. Nodes that neither they nor a variable depend on are left out."""
        values = dict(zip(body.arguments, arguments, strict=True))
        nodes, done = {node.name: node for node in body.nodes}, set[str]()

        def value(tensor: str) -> Any:
            if tensor not in values:  # Rewiring makes a node read later ones.
                evaluate(nodes[tensor.rpartition(":")[0]])
            return values[tensor]

        def evaluate(node: Node) -> None:
            done.add(node.name)
            outputs = self._outputs(node, list(map(value, node.inputs)))
            values.update((f"{node.name}:{index}", x) for index, x in enumerate(outputs))

        for node in _needed(body):
            if node.name not in done:
                evaluate(node)
        return [values[name] for name in body.results]

    def _outputs(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        op, attributes = node.op, node.attributes
        if op in ("While", "StatelessWhile"):
            return self._while(node, inputs)
        if op in ("If", "StatelessIf"):
            return self._if(node, *inputs)
        if op in _ASSIGNMENTS:
            handle, new = inputs[0], lift(self._tape, inputs[1])
            if new.shape != handle.value.shape:
                raise Unsupported("a variable whose shape changes")
            handle.value, handle.is_assigned = _ASSIGNMENTS[op](handle.value, new), True
            return []
        if op in ("ReadVariableOp", "ResourceGather", "VariableShape"):
            inputs[0] = inputs[0].value
        if op in numpy_ops.PASS_THROUGH:
            return inputs
        if op in _SHAPES:
            dtype = attributes["out_type"].as_numpy_dtype
            return [np.array(x.size if op == "Size" else x.shape, dtype) for x in inputs]
        if op in ("AddN", "ZerosLike") and isinstance(listed := inputs[0], TensorList):
            [rows] = self._outputs(node, [lift(self._tape, x.rows) for x in inputs])
            return [listed._replace(rows=rows)]
        if "TensorList" not in op and all(isinstance(x, np.ndarray) for x in inputs):
            return _folded(node, inputs)
        if op in learning_ops.IN_TENSORFLOW:
            return self._stop_for(node, inputs)
        function = traceable(_translation(node))
        result = function(*self._arguments(node, inputs))
        return result if isinstance(result, list) else [result]

    def _arguments(self, node: Node, inputs: list[Any]) -> list[Any]:
        def traced(x: Any) -> Any:
            return lift(self._tape, x) if isinstance(x, np.ndarray) else x

        positions = {at % len(inputs) for at in learning_ops.STATIC_ARGUMENTS.get(node.op, ())}
        arguments = [_static(x) if at in positions else traced(x) for at, x in enumerate(inputs)]
        if node.op in numpy_ops.TAKES_A_ZERO:
            arguments.append(inputs[0].dtype.type(0))
        return arguments

    def _stop_for(self, node: Node, inputs: list[Any]) -> list[Any]:
        def kernel(*arrays: Any) -> list[Any]:
            try:
                return in_tensorflow(node, *arrays)
            except tf.errors.OpError:
                raise numpy_ops.Rejected from None

        like = kernel(*(np.zeros_like(x) if isinstance(x, Tracer) else x for x in inputs))
        views = self._tape.call(kernel, [lift(self._tape, x).view for x in inputs], like)
        return [Tracer(self._tape, view) for view in views]

    def _while(self, node: Node, inputs: list[Any]) -> list[Any]:
        test, body = (self._library.body(node.attributes[name]) for name in ("cond", "body"))
        if any(isinstance(x, Unshaped) for x in inputs):
            inputs = self._shaped(body, inputs)
        varying = [at for at, source in enumerate(_sources(body)) if source != body.arguments[at]]

        def merged(state: Sequence[Any]) -> list[Any]:
            given = dict(zip(varying, state, strict=True))
            return [x if isinstance(x, Handle) else given.get(at, x) for at, x in enumerate(inputs)]

        def state_of(values: list[Any]) -> list[Any]:
            state = [None if isinstance(values[at], Handle) else values[at] for at in varying]
            return [*self.run(test, merged(state)), *state]

        def turn(_: Any, *state: Any) -> list[Any]:
            return state_of(self.run(body, merged(state)))

        return merged(self._loop(state_of(inputs), turn, inputs)[1:])

    def _shaped(self, body: Body, inputs: list[Any]) -> list[Any]:
        """Learns the shapes of a loop's lists by tracing a turn that never runs."""
        results, no = [], np.array(False)

        def turn(_: Any) -> list[Any]:
            results.extend(self.run(body, inputs))
            return [no]

        self._loop([no], turn, inputs)
        pairs = zip(inputs, results, strict=True)
        return [x.zeros(y.rows.shape[1:]) if isinstance(x, Unshaped) else x for x, y in pairs]

    def _if(self, node: Node, condition: Any, *inputs: Any) -> list[Any]:
        """Each branch is a loop of one turn or none."""
        attributes, no = node.attributes, np.array(False)
        pairs = zip(attributes["output_shapes"], attributes["Tout"], strict=True)
        results = [np.zeros(shape.as_list(), dtype.as_numpy_dtype) for shape, dtype in pairs]
        for name, holds in ("then_branch", condition != no), ("else_branch", condition == no):
            body = self._library.body(attributes[name])

            def turn(*_: Any, body: Body = body) -> list[Any]:
                return [no, *self.run(body, inputs)]

            _, *results = self._loop([holds, *results], turn, inputs)
        return results

    def _loop(self, state: list[Any], turn: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        """`while state[0]: state = turn(*state)`. The variables among `inputs` are carried too."""
        handles = list(dict.fromkeys(x for x in inputs if isinstance(x, Handle)))

        def views(own: list[Any]) -> list[Any]:
            leaves = [*tree.flatten(own), *(handle.value for handle in handles)]
            return [lift(self._tape, x).view for x in leaves if x is not None]

        def state_in(carried: Sequence[Any]) -> Any:
            tracers = (Tracer(self._tape, view) for view in carried)
            leaves = [None if x is None else next(tracers) for x in tree.flatten(state)]
            for handle, tracer in zip(handles, tracers, strict=True):
                handle.value = tracer
            return tree.unflatten_as(state, leaves)

        return state_in(self._tape.loop(views(state), lambda own: views(turn(*state_in(own)))))


def _needed(body: Body) -> list[Node]:
    nodes = {node.name: node for node in body.nodes}
    pending = [name.rpartition(":")[0] for name in body.results]
    pending += [x.name for x in body.nodes if definition_of(x.op).is_stateful and x.op != "Assert"]
    seen = set()
    while pending:
        if (name := pending.pop()) in nodes and name not in seen:
            seen.add(name)
            pending += [tensor.rpartition(":")[0] for tensor in nodes[name].inputs]
    return [node for node in body.nodes if node.name in seen]


def _sources(body: Body) -> list[str]:
    """The results, each by the first name that it has."""
    same: dict[str, str] = {}
    for node in body.nodes:
        if node.op in ("Identity", "IdentityN"):
            same |= {f"{node.name}:{at}": same.get(x, x) for at, x in enumerate(node.inputs)}
    return [same.get(name, name) for name in body.results]


def _translation(node: Node) -> Op:
    if node.op in learning_ops.CONFIGURED:
        return learning_ops.CONFIGURED[node.op](node.attributes)
    return learning_ops.PLAIN.get(node.op) or numpy_ops.numpy_op(node)


def _folded(node: Node, inputs: list[Any]) -> list[Any]:
    if node.op == "Const":
        return [tf.make_ndarray(node.attributes["value"])]
    if definition_of(node.op).is_stateful:
        raise Unsupported(f"the op {node.op}")
    return in_tensorflow(node, *inputs)


def _static(x: Any) -> Any:
    if not isinstance(x, np.ndarray):
        raise Unsupported("an axis or a shape that varies")
    return tuple(x.tolist()) if x.ndim else x.item()
