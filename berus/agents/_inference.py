"""A TensorFlow function, traced once and then run without TensorFlow's dispatcher.

One call into TensorFlow costs hundreds of microseconds before it computes anything, which is many
times a small network's arithmetic. So the traced graph runs on NumPy, if NumPy gives the same
answers on a few random inputs, and as an ordinary TensorFlow function otherwise.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from berus._layout import ArraySpec
from berus.agents._numpy_graph import NumpyGraph
from berus.agents._numpy_ops import Unsupported
from berus.agents._policy import Policy
from berus.agents._trace import Trace

_CHECKS = 3
_FLOAT = np.dtype(np.float32)


class Inference:
    """Runs a `Trace` on flat lists of arrays. It sees changed variables only after `refresh`."""

    def __init__(self, trace: Trace, rng: np.random.Generator) -> None:
        self.trace = trace
        methods: dict[str, Any] = {"uniform": rng.random, "normal": rng.standard_normal}
        self._draws = [(methods[distribution], shape) for distribution, shape in trace.draws]
        self._numpy: NumpyGraph | None = None
        try:
            self._numpy = self._checked_numpy_graph()
        except Unsupported as reason:
            logging.getLogger("berus").info("A policy runs in TensorFlow because of %s.", reason)
        self._run = self._run_in_tensorflow if self._numpy is None else self._numpy.run

    @property
    def on_numpy(self) -> bool:
        return self._numpy is not None

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        return self._run(*inputs, *[draw(shape, _FLOAT) for draw, shape in self._draws])

    def refresh(self, known: Mapping[int, Any]) -> None:
        """`known` spares reading some variables: it has their current values, by `id`."""
        if self._numpy is not None:
            captures = self.trace.captures.values()
            self._numpy.set_weights(
                [known[id(c)] if id(c) in known else c.numpy() for c in captures]
            )

    def _run_in_tensorflow(self, *inputs: Any) -> Sequence[Any]:
        return [tensor.numpy() for tensor in self.trace.function(*map(tf.constant, inputs))]

    def _checked_numpy_graph(self) -> NumpyGraph:
        trace, rng = self.trace, np.random.default_rng(0)
        specs = tree.flatten(trace.input_spec)
        specs += [ArraySpec(shape, _FLOAT) for _, shape in trace.draws]
        examples = [[_example(spec, rng) for spec in specs] for _ in range(_CHECKS)]
        try:
            with np.errstate(all="ignore"):
                graph = NumpyGraph(
                    trace.graph_def,
                    dict(zip(trace.argument_names, examples[0], strict=True)),
                    {name: capture.numpy() for name, capture in trace.captures.items()},
                    trace.output_names,
                )
                for inputs in examples:
                    pairs = zip(graph.run(*inputs), self._run_in_tensorflow(*inputs), strict=True)
                    if not all(_agree(*pair) for pair in pairs):
                        raise Unsupported("a difference between NumPy's result and TensorFlow's")
        except (ValueError, TypeError, IndexError, tf.errors.OpError) as error:
            raise Unsupported(f"an error on made-up inputs ({error})") from error
        return graph


class InferencePolicy(Policy):
    """A policy that runs traces, and keeps them up with the variables that they read."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._inferences: list[Inference] = []
        self._variables: dict[int, Any] = {}

    def variables(self) -> Sequence[Any]:
        return list(self._variables.values())

    def refresh(self, values: Sequence[Any] = ()) -> None:
        known = dict(zip(self._variables, values, strict=False))
        for inference in self._inferences:
            inference.refresh(known)

    def _inference(self, trace: Trace) -> Inference:
        self._inferences.append(Inference(trace, self._rng))
        self._variables.update({id(variable): variable for variable in trace.variables})
        return self._inferences[-1]


def _example(spec: ArraySpec, rng: np.random.Generator) -> Any:
    values = np.asarray(rng.random(spec.shape))
    return np.asarray(values if spec.dtype.kind == "f" else values < 0.5).astype(spec.dtype)


def _agree(ours: Any, theirs: Any) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    return bool(np.allclose(ours, theirs, rtol=1e-3, atol=1e-5, equal_nan=True))
