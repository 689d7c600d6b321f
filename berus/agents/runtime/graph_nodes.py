"""A TensorFlow graph as one list of nodes, with the functions that it calls inlined."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

_CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
_READERS: dict[str, Callable[[Any], Any]] = {
    "func": lambda function: function.name,
    "list": lambda values: list(values.i),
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


def nodes_of(graph_def: Any) -> list[Node]:
    """The nodes that compute or assert something, each after its inputs, as tracing left them.

    An Assert keeps only its condition: the rest is for its message.
    """
    library = {function.signature.name: function for function in graph_def.library.function}

    def expanded(definitions: Any, scope: str, tensor: Callable[[str], str]) -> Iterator[Node]:
        for definition in definitions:
            if definition.op in ("NoOp", "Placeholder"):
                continue
            name, op, attributes = scope + definition.name, definition.op, _attributes(definition)
            inputs = [tensor(source) for source in definition.input if not source.startswith("^")]
            if op in _CALLS:
                yield from inlined(library[attributes["f"]], name, inputs)
            elif op == "If" and _only_asserts(library[attributes["else_branch"]]):
                yield Node(f"{name}>", "Assert", inputs[:1], {})
                yield from inlined(library[attributes["then_branch"]], name, inputs[1:])
            else:
                yield Node(name, op, inputs[:1] if op == "Assert" else inputs, attributes)

    def inlined(function: Any, name: str, inputs: Sequence[str]) -> Iterator[Node]:
        signature = function.signature
        arguments = dict(
            zip((argument.name for argument in signature.input_arg), inputs, strict=True)
        )

        def tensor(source: str) -> str:
            node, *output = source.split(":")  # In a function, a tensor is "node:output:index".
            return f"{name}>{node}:{output[-1]}" if output else arguments[node]

        yield from expanded(function.node_def, f"{name}>", tensor)
        if results := [tensor(function.ret[result.name]) for result in signature.output_arg]:
            yield Node(name, "IdentityN", results, {})

    return list(expanded(graph_def.node, "", lambda name: name if ":" in name else f"{name}:0"))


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
