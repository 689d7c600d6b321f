"""A TensorFlow graph as one list of nodes, with the functions that it calls inlined."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

_CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
_READERS: dict[str, Callable[[Any], Any]] = {
    "func": lambda function: function.name,
    "list": lambda x: [*x.i, *map(tf.TensorShape, x.shape), *map(tf.as_dtype, x.type)],
    "s": lambda text: text.decode(errors="replace"),
    "shape": tf.TensorShape,
    "type": tf.as_dtype,
}


class Node(NamedTuple):
    name: str
    op: str
    inputs: Sequence[str]
    """Names of tensors, each as "node:index"."""
    attributes: Mapping[str, Any]


class Body(NamedTuple):
    """A function's nodes, and the names of the tensors that go in and come out."""

    arguments: Sequence[str]
    nodes: Sequence[Node]
    results: Sequence[str]


class Library:
    """The functions that a graph calls."""

    def __init__(self, graph_def: Any) -> None:
        self._functions = {
            function.signature.name: function for function in graph_def.library.function
        }

    def body(self, name: str) -> Body:
        """That of a loop or a branch. Its nodes are as those of `nodes_of`."""
        function = self._functions[name]
        arguments = [f"{argument.name}:0" for argument in function.signature.input_arg]
        results = [f"{name}:{index}" for index in range(len(function.signature.output_arg))]
        return Body(arguments, list(self._inlined(name, name, arguments)), results)

    def expanded(
        self, definitions: Any, scope: str, tensor: Callable[[str], str]
    ) -> Iterator[Node]:
        for definition in definitions:
            if definition.op in ("NoOp", "Placeholder"):
                continue
            name, op, attributes = scope + definition.name, definition.op, _attributes(definition)
            inputs = [tensor(source) for source in definition.input if not source.startswith("^")]
            if op in _CALLS:
                yield from self._inlined(attributes["f"], name, inputs)
            elif op == "If" and _only_asserts(self._functions[attributes["else_branch"]]):
                yield Node(f"{name}>", "Assert", inputs[:1], {})
                yield from self._inlined(attributes["then_branch"], name, inputs[1:])
            else:
                yield Node(name, op, inputs[:1] if op == "Assert" else inputs, attributes)

    def _inlined(self, called: str, name: str, inputs: Sequence[str]) -> Iterator[Node]:
        function = self._functions[called]
        signature, ops = function.signature, {node.name: node.op for node in function.node_def}
        arguments = dict(zip((x.name for x in signature.input_arg), inputs, strict=True))

        def tensor(source: str) -> str:
            if source in arguments:
                return arguments[source]
            node, output, index = source.split(":")
            return f"{name}>{node}:{_outputs_of(ops[node]).index(output) + int(index)}"

        yield from self.expanded(function.node_def, f"{name}>", tensor)
        if results := [tensor(function.ret[result.name]) for result in signature.output_arg]:
            yield Node(name, "IdentityN", results, {})


def nodes_of(graph_def: Any) -> list[Node]:
    """The nodes that compute or assert something, in the order in which they were traced.

    An Assert keeps only its condition: the rest is for its message.
    """
    nodes = Library(graph_def).expanded(graph_def.node, "", lambda x: x if ":" in x else f"{x}:0")
    return list(nodes)


def in_tensorflow(node: Node, *inputs: Any) -> list[Any]:
    """What TensorFlow's own kernel makes of those arrays."""
    tensors, arguments = (tf.constant(np.asarray(x)) for x in inputs), []
    for argument in definition_of(node.op).input_arg:
        count = node.attributes[argument.number_attr] if argument.number_attr else None
        is_list = argument.number_attr or argument.type_list_attr
        arguments.append(list(itertools.islice(tensors, count)) if is_list else next(tensors))
    names = _parameters(node.op)
    given = (
        {"axis": node.attributes.get("squeeze_dims")} if node.op == "Squeeze" else node.attributes
    )
    options = {name: given[name] for name in names if name in given}
    outputs = getattr(tf.raw_ops, node.op)(**dict(zip(names, arguments, strict=False)), **options)
    return [np.asarray(x) for x in tree.flatten(outputs)]


@functools.cache
def _parameters(op: str) -> list[str]:
    """The op's inputs, and then its attributes."""
    return list(inspect.signature(getattr(tf.raw_ops, op)).parameters)


@functools.cache
def definition_of(op: str) -> Any:
    return tf.Graph().op_def_for_type(op)


@functools.cache
def _outputs_of(op: str) -> list[str]:
    return [output.name for output in definition_of(op).output_arg]


def ancestors(nodes: Sequence[Node], tensors: Sequence[str]) -> set[str]:
    """The names of the nodes and the placeholders from which those tensors are computed."""
    by_name, seen, pending = {node.name: node for node in nodes}, set(), list(tensors)
    while pending:
        if (tensor := pending.pop()) not in seen:
            seen.add(tensor)
            name, _, index = tensor.rpartition(":")
            if node := by_name.get(name):
                pending += [node.inputs[int(index)]] if node.op == "IdentityN" else node.inputs
    return {tensor.rpartition(":")[0] for tensor in seen}


def _only_asserts(function: Any) -> bool:
    """`tf.Assert` puts itself in a branch, so that its data is read only if it fails."""
    return {node.op for node in function.node_def} - {"Const", "Identity", "NoOp"} == {"Assert"}


def _attributes(definition: Any) -> dict[str, Any]:
    attributes = {}
    for name in definition.attr:
        if not name.startswith("_") and (kind := definition.attr[name].WhichOneof("value")):
            value = getattr(definition.attr[name], kind)
            attributes[name] = _READERS[kind](value) if kind in _READERS else value
    return attributes
