"""A TensorFlow function as a graph, which can be run, translated and stored."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from berus._layout import array_specs, spec_from_json, spec_to_json, unpacker
from berus.agents._definition import Noise, Tensor
from berus.types import NestedSpec

Draw = tuple[str, tuple[int, ...]]
"""A distribution, "uniform" or "normal", and a shape."""


@dataclasses.dataclass(frozen=True)
class Trace:
    """A function from the leaves of `input_spec`, then noise, to the leaves of `output_spec`."""

    function: Callable[..., Sequence[Tensor]]
    graph_def: Any
    input_spec: NestedSpec
    draws: Sequence[Draw]
    output_spec: NestedSpec
    argument_names: Sequence[str]
    output_names: Sequence[str]
    captures: Mapping[str, Any]
    """By the name of its placeholder, each variable and eager tensor that the function reads."""

    @classmethod
    def of(cls, function: Callable[[Any, Noise], Any], input_spec: NestedSpec) -> "Trace":
        """Traces `function(inputs, noise)`. A first, eager call creates any missing variables."""
        input_spec = array_specs(input_spec)
        leaves, unpack = tree.flatten(input_spec), unpacker(input_spec)
        recorder = _Noise([])
        zeros = [tf.zeros(leaf.shape, leaf.dtype) for leaf in leaves]
        outputs = tree.map_structure(tf.convert_to_tensor, function(unpack(zeros), recorder))

        def flat(*tensors: Tensor) -> list[Tensor]:
            result = function(unpack(tensors), _Noise(list(tensors[len(leaves) :])))
            return [tf.identity(tensor) for tensor in tree.flatten(result)]

        concrete = _concrete(flat, input_spec, recorder.draws)
        arguments = len(leaves) + len(recorder.draws)
        names = [tensor.op.name for tensor in concrete.inputs]
        variables = {id(variable.handle): variable for variable in concrete.variables}
        captured = [variables.get(id(tensor), tensor) for tensor in concrete.captured_inputs]
        return cls(
            function=concrete,
            graph_def=concrete.graph.as_graph_def(),
            input_spec=input_spec,
            draws=recorder.draws,
            output_spec=array_specs(outputs),
            argument_names=names[:arguments],
            output_names=[tensor.name for tensor in concrete.outputs],
            captures=dict(zip(names[arguments:], captured, strict=True)),
        )

    @property
    def variables(self) -> list[Any]:
        return [value for value in self.captures.values() if isinstance(value, tf.Variable)]

    def reads(self, argument: int) -> bool:
        """Whether the argument at that position is the input of any op."""
        return any(self.argument_names[argument] in node.input for node in self.graph_def.node)

    def export(self) -> dict[str, Any]:
        """The graph and the present values of its variables, as a state to store."""
        serialized = self.graph_def.SerializeToString(deterministic=True)
        return {
            "graph": np.frombuffer(serialized, np.uint8),
            "input_spec": spec_to_json(self.input_spec),
            "draws": list(self.draws),
            "output_spec": spec_to_json(self.output_spec),
            "arguments": list(self.argument_names),
            "outputs": list(self.output_names),
            "captures": {name: np.asarray(value.numpy()) for name, value in self.captures.items()},
        }

    @classmethod
    def load(cls, saved: Mapping[str, Any]) -> "Trace":
        graph_def = tf.compat.v1.GraphDef.FromString(saved["graph"].tobytes())
        handles = {
            node.name
            for node in graph_def.node
            if node.op == "Placeholder" and node.attr["dtype"].type == tf.resource.as_datatype_enum
        }
        captures = {
            name: (tf.Variable if name in handles else tf.constant)(value)
            for name, value in saved["captures"].items()
        }

        def run(*tensors: Tensor) -> Any:
            feeds = {name: c.handle if name in handles else c for name, c in captures.items()}
            feeds = {name: tf.identity(feed) for name, feed in feeds.items()}
            feeds.update(zip(saved["arguments"], tensors, strict=True))
            return tf.graph_util.import_graph_def(graph_def, feeds, saved["outputs"] or None)

        input_spec = spec_from_json(saved["input_spec"])
        return cls(
            function=_concrete(run, input_spec, saved["draws"]),
            graph_def=graph_def,
            input_spec=input_spec,
            draws=saved["draws"],
            output_spec=spec_from_json(saved["output_spec"]),
            argument_names=saved["arguments"],
            output_names=saved["outputs"],
            captures=captures,
        )


def _concrete(function: Callable[..., Any], input_spec: NestedSpec, draws: Sequence[Draw]) -> Any:
    signature = [tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in tree.flatten(input_spec)]
    signature += [tf.TensorSpec(shape) for _, shape in draws]
    return tf.function(function, autograph=False).get_concrete_function(*signature)


class _Noise:
    """Hands out the given tensors in turn and, once there are none, records what is asked for."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self._tensors = tensors
        self.draws: list[Draw] = []

    def uniform(self, shape: Sequence[int]) -> Tensor:
        return self._next("uniform", shape)

    def normal(self, shape: Sequence[int]) -> Tensor:
        return self._next("normal", shape)

    def _next(self, distribution: str, shape: Sequence[int]) -> Tensor:
        self.draws.append((distribution, tuple(map(int, shape))))
        return self._tensors.pop(0) if self._tensors else tf.fill(self.draws[-1][1], 0.5)
