"""A TensorFlow function as a graph, which can be run, translated and stored."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from berus.agents.policy import Noise, Tensor
from berus.agents.runtime.check_inputs import UNBOUNDED, Bounds, trials
from berus.agents.runtime.graph_nodes import nodes_of
from berus.agents.runtime.native.policy import Draw, NativeProgram
from berus.agents.runtime.numpy_check import check
from berus.agents.runtime.numpy_graph import Program
from berus.agents.runtime.numpy_ops import Rejected
from berus.errors import Unsupported
from berus.layout import ArraySpec, array_specs, spec_from_json, spec_to_json, unpacker
from berus.networks.statistics import acting
from berus.specs import BoundedArray
from berus.types import NestedSpec

_NOISE_BOUNDS = {"uniform": (0.0, 1 - 2.0**-24), "normal": (-5.0, 5.0)}


def batched(spec: NestedSpec, count: int) -> NestedSpec:
    """`spec` with a batch axis of size `count` on every leaf, and the same bounds."""

    def stacked(leaf: Any) -> Any:
        plain = ArraySpec.like(leaf).stacked(count)
        if not hasattr(leaf, "minimum"):
            return plain
        return BoundedArray(plain.shape, plain.dtype, leaf.minimum, leaf.maximum)

    return tree.map_structure(stacked, spec)


@dataclasses.dataclass(frozen=True)
class Trace:
    """The graph of a TensorFlow function, for inputs of fixed shapes.

    `Trace.of` makes one, and `InferencePolicy.bind` makes it callable. It refers to the variables
    that the function reads, and has no state of its own, so policies may share it.
    """

    function: Callable[..., Sequence[Tensor]]
    """From the leaves of `input_spec`, and then the noise, to the leaves of `output_spec`."""
    graph_def: Any
    input_spec: NestedSpec
    """The shapes and dtypes of the inputs, with their batch axes."""
    bounds: Sequence[Bounds]
    """For each leaf of `input_spec`."""
    draws: Sequence[Draw]
    """The noise that the function asks for, in order."""
    output_spec: NestedSpec
    """The shapes and dtypes of what the function returns."""
    argument_names: Sequence[str]
    output_names: Sequence[str]
    captures: Mapping[str, Any]
    """By the name of its placeholder, each variable and eager tensor that the function reads."""

    @classmethod
    @acting()
    def of(cls, function: Callable[[Any, Noise], Any], input_spec: NestedSpec) -> "Trace":
        """Traces a function, without AutoGraph. A first, eager call creates any missing variables.

        Args:
            function: Takes a nest of tensors and a `Noise`, and returns a nest of tensors.
            input_spec: The spec of that first argument. `batched` adds a batch axis to a spec.
        """
        bounds = [
            (leaf.minimum, leaf.maximum) if hasattr(leaf, "minimum") else UNBOUNDED
            for leaf in tree.flatten(input_spec)
        ]
        input_spec = array_specs(input_spec)
        leaves, unpack = tree.flatten(input_spec), unpacker(input_spec)
        recorder = _Noise([])

        def record_draws(*tensors: Tensor) -> Any:
            recorder.draws.clear()
            return tree.map_structure(tf.convert_to_tensor, function(unpack(tensors), recorder))

        try:
            outputs = record_draws(*(tf.zeros(leaf.shape, leaf.dtype) for leaf in leaves))
        except tf.errors.InvalidArgumentError:  # An assertion may refuse zeros.
            outputs = _concrete(record_draws, input_spec, []).structured_outputs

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
            bounds=bounds,
            draws=recorder.draws,
            output_spec=array_specs(outputs),
            argument_names=names[:arguments],
            output_names=[tensor.name for tensor in concrete.outputs],
            captures=dict(zip(names[arguments:], captured, strict=True)),
        )

    @property
    def variables(self) -> list[Any]:
        """The TensorFlow variables that the function reads."""
        return [value for value in self.captures.values() if isinstance(value, tf.Variable)]

    @functools.cached_property
    def translation(self) -> Program | str:
        """The graph on NumPy, checked against TensorFlow; or else the reason that there is none."""
        try:
            with np.errstate(all="ignore"):
                return self._checked_program()
        except Unsupported as reason:
            return str(reason)
        except Rejected:
            return "an assertion, an index or a cast that always fails"
        except Exception as error:  # Whatever went wrong, TensorFlow can still run the graph.
            return f"an error in its translation to NumPy ({error})"

    @functools.cached_property
    def native(self) -> NativeProgram | None:
        """The translation in machine code, if it is small and all its ops have kernels."""
        if not isinstance(self.translation, str):
            # Whatever goes wrong on tracers, NumPy can still run the graph.
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                return NativeProgram(self.translation, self.draws)
        return None

    def reads(self, argument: int) -> bool:
        """Whether the argument at that position is the input of any op."""
        return any(self.argument_names[argument] in node.input for node in self.graph_def.node)

    def export(self) -> dict[str, Any]:
        """The graph and the present values of its variables, for `Policy.export` to return."""
        serialized = self.graph_def.SerializeToString(deterministic=True)
        return {
            "graph": np.frombuffer(serialized, np.uint8),
            "input_spec": spec_to_json(self.input_spec),
            "bounds": [list(map(np.asarray, pair)) for pair in self.bounds],
            "draws": list(self.draws),
            "output_spec": spec_to_json(self.output_spec),
            "arguments": list(self.argument_names),
            "outputs": list(self.output_names),
            "captures": {name: np.asarray(value.numpy()) for name, value in self.captures.items()},
        }

    @classmethod
    def load(cls, saved: Mapping[str, Any]) -> "Trace":
        """Undoes `export`. The result has variables of its own."""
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
            for name in handles:
                captures[name].read_value()  # A function that calls this one then knows of it.
            feeds = {name: c.handle if name in handles else c for name, c in captures.items()}
            feeds = {name: tf.identity(feed) for name, feed in feeds.items()}
            feeds.update(zip(saved["arguments"], tensors, strict=True))
            return tf.graph_util.import_graph_def(graph_def, feeds, saved["outputs"] or None)

        input_spec = spec_from_json(saved["input_spec"])
        return cls(
            function=_concrete(run, input_spec, saved["draws"]),
            graph_def=graph_def,
            input_spec=input_spec,
            bounds=saved.get("bounds", [UNBOUNDED] * len(tree.flatten(input_spec))),
            draws=saved["draws"],
            output_spec=spec_from_json(saved["output_spec"]),
            argument_names=saved["arguments"],
            output_names=saved["outputs"],
            captures=captures,
        )

    def _checked_program(self) -> Program:
        specs = tree.flatten(self.input_spec)
        specs += [ArraySpec(shape, np.dtype(np.float32)) for _, shape in self.draws]
        bounds = [*self.bounds, *(_NOISE_BOUNDS[distribution] for distribution, _ in self.draws)]
        inputs, weights, constants = dict(zip(self.argument_names, specs, strict=True)), {}, {}
        for name, capture in self.captures.items():
            if isinstance(capture, tf.Variable):
                weights[name] = ArraySpec.like(capture)
            elif capture.dtype == tf.resource:
                raise Unsupported("a resource that is not a variable, such as a lookup table")
            else:
                constants[name] = capture.numpy()
        nodes = nodes_of(self.graph_def)
        program = Program(nodes, inputs, weights, constants, self.output_names)
        check(program, nodes, trials(inputs, bounds, weights), self.output_names)
        return program


def _concrete(function: Callable[..., Any], input_spec: NestedSpec, draws: Sequence[Draw]) -> Any:
    signature = [tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in tree.flatten(input_spec)]
    signature += [tf.TensorSpec(shape) for _, shape in draws]
    with without_autograph():
        return tf.function(function, autograph=False).get_concrete_function(*signature)


@contextlib.contextmanager
def without_autograph() -> Iterator[None]:
    """Around tracing, replaces TensorFlow's advice to turn on AutoGraph with advice that helps."""
    try:
        yield
    except tf.errors.OperatorNotAllowedInGraphError as error:
        raise TypeError(
            "act, losses and updates are traced once, so a Python `if` or loop in them cannot "
            "depend on a tensor. Use tf.where, tf.cond or tf.while_loop, or choose actions in "
            "Python with a Policy of your own."
        ) from error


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
