"""A TensorFlow function, traced once and then run without TensorFlow's dispatcher.

One call into TensorFlow costs hundreds of microseconds before it computes anything, which is many
times a small network's arithmetic. So the traced graph runs on NumPy, if NumPy gives the same
answers on a few random inputs, and as an ordinary TensorFlow function otherwise.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from berus._layout import ArraySpec, array_specs, unpacker
from berus.agents._definition import Noise, Tensor
from berus.agents._numpy_graph import NumpyGraph
from berus.agents._numpy_ops import Unsupported
from berus.types import NestedSpec

_CHECKS = 3

Draw = tuple[str, tuple[int, ...]]
"""A method of `np.random.Generator`, and a shape."""


@dataclasses.dataclass(frozen=True)
class Trace:
    """A function from the leaves of `input_spec`, then noise, to the leaves of `output_spec`."""

    function: Any
    """A `ConcreteFunction`."""
    input_spec: NestedSpec
    draws: Sequence[Draw]
    output_spec: NestedSpec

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

        signature = [tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in leaves]
        signature += [tf.TensorSpec(shape) for _, shape in recorder.draws]
        concrete = tf.function(flat, autograph=False).get_concrete_function(*signature)
        return cls(concrete, input_spec, recorder.draws, array_specs(outputs))

    @property
    def argument_names(self) -> list[str]:
        count = len(self.function.inputs) - len(self.function.captured_inputs)
        return [tensor.op.name for tensor in self.function.inputs[:count]]

    @property
    def output_names(self) -> list[str]:
        return [tensor.name for tensor in self.function.outputs]

    @functools.cached_property
    def captures(self) -> dict[str, Any]:
        """By placeholder name, the variables and eager tensors that the function reads."""
        variables = {id(variable.handle): variable for variable in self.function.variables}
        placeholders = self.function.inputs[len(self.argument_names) :]
        pairs = zip(placeholders, self.function.captured_inputs, strict=True)
        return {inner.op.name: variables.get(id(outer), outer) for inner, outer in pairs}


class Inference:
    """Runs a `Trace` on flat lists of arrays. It sees changed variables only after `refresh`."""

    def __init__(self, trace: Trace, rng: np.random.Generator) -> None:
        self.trace = trace
        self._draws = [(getattr(rng, method), shape) for method, shape in trace.draws]
        self._numpy: NumpyGraph | None = None
        try:
            self._numpy = self._checked_numpy_graph()
        except Unsupported as reason:
            logging.getLogger("berus").info("A policy runs in TensorFlow because of %s.", reason)
        self._run = self._numpy or self._run_in_tensorflow

    @property
    def on_numpy(self) -> bool:
        return self._numpy is not None

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        return self._run(inputs + [draw(shape, np.float32) for draw, shape in self._draws])

    def refresh(self, known: Mapping[int, Any]) -> None:
        """`known` spares reading some variables: it has their current values, by `id`."""
        if self._numpy is not None:
            captures = self.trace.captures.values()
            self._numpy.set_weights(
                [known[id(c)] if id(c) in known else c.numpy() for c in captures]
            )

    def _run_in_tensorflow(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return [tensor.numpy() for tensor in self.trace.function(*map(tf.constant, inputs))]

    def _checked_numpy_graph(self) -> NumpyGraph:
        trace, rng = self.trace, np.random.default_rng(0)
        specs = tree.flatten(trace.input_spec)
        specs += [ArraySpec(shape, np.dtype(np.float32)) for _, shape in trace.draws]
        examples = [[_example(spec, rng) for spec in specs] for _ in range(_CHECKS)]
        try:
            with np.errstate(all="ignore"):
                graph = NumpyGraph(
                    trace.function.graph.as_graph_def(),
                    dict(zip(trace.argument_names, examples[0], strict=True)),
                    {name: capture.numpy() for name, capture in trace.captures.items()},
                    trace.output_names,
                )
                for inputs in examples:
                    pairs = zip(graph(inputs), self._run_in_tensorflow(inputs), strict=True)
                    if not all(_agree(*pair) for pair in pairs):
                        raise Unsupported("a difference between NumPy's result and TensorFlow's")
        except (ValueError, TypeError, IndexError, tf.errors.OpError) as error:
            raise Unsupported(f"an error on made-up inputs ({error})") from error
        return graph


class _Noise:
    """Hands out the given tensors in turn and, once there are none, records what is asked for."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self._tensors = tensors
        self.draws: list[Draw] = []

    def uniform(self, shape: Sequence[int]) -> Tensor:
        return self._next("random", shape)

    def normal(self, shape: Sequence[int]) -> Tensor:
        return self._next("standard_normal", shape)

    def _next(self, method: str, shape: Sequence[int]) -> Tensor:
        self.draws.append((method, tuple(map(int, shape))))
        return self._tensors.pop(0) if self._tensors else tf.fill(self.draws[-1][1], 0.5)


def _example(spec: ArraySpec, rng: np.random.Generator) -> Any:
    values = np.asarray(rng.random(spec.shape))
    return np.asarray(values if spec.dtype.kind == "f" else values < 0.5).astype(spec.dtype)


def _agree(ours: Any, theirs: Any) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    return bool(np.allclose(ours, theirs, rtol=1e-3, atol=1e-5, equal_nan=True))
