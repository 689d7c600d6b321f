"""A TensorFlow function, traced once and then run without TensorFlow's dispatcher.

One call into TensorFlow costs hundreds of microseconds before it computes anything, which is many
times a small network's arithmetic. So the traced graph runs on NumPy, if each of its nodes gives
there what it gives in TensorFlow, and as an ordinary TensorFlow function otherwise. A small graph
goes on from NumPy to machine code.
"""

import contextlib
import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from berus.agents.runtime.native.policy import NativeGraph
from berus.agents.runtime.numpy_graph import NumpyGraph
from berus.agents.runtime.numpy_ops import Rejected
from berus.agents.runtime.trace import Trace

_FLOAT = np.dtype(np.float32)


class Inference:
    """Runs a `Trace` on NumPy arrays. `InferencePolicy.bind` makes one, and keeps it refreshed.

    Each thread needs one of its own.

    Attributes:
        trace: What it runs.
    """

    def __init__(self, trace: Trace, rng: np.random.Generator) -> None:
        self.trace = trace
        samplers: dict[str, Any] = {"uniform": rng.random, "normal": rng.standard_normal}
        self._draws = [(samplers[distribution], shape) for distribution, shape in trace.draws]
        self._variables = trace.variables
        self._numpy: NativeGraph | NumpyGraph | None = None
        self._accepts_weights = False
        if isinstance(trace.translation, str):
            _warn_once(trace.translation)
        else:
            native = trace.native
            self._numpy = NativeGraph(native, samplers) if native else NumpyGraph(trace.translation)
            self.refresh({})

    @property
    def on_numpy(self) -> bool:
        """False if the graph could not be translated to NumPy, and so runs in TensorFlow."""
        return self._numpy is not None

    @property
    def copies_inputs(self) -> bool:
        """Whether no output can share memory with an input."""
        return type(self._numpy) is NativeGraph

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        """From the leaves of the function's inputs to those of its outputs, in dm-tree's order.

        For speed, nothing is checked or copied. The inputs must have the shapes and dtypes of the
        trace's `input_spec`, and the outputs must not be changed in place.
        """
        graph = self._numpy if self._accepts_weights else None
        if type(graph) is NativeGraph:
            try:
                return graph.run(inputs)
            except Rejected:
                noise = graph.noise
        else:
            noise = [draw(shape, _FLOAT) for draw, shape in self._draws]
            if self._numpy is None:
                return _in_tensorflow(self.trace, *inputs, *noise)
            if type(graph) is NumpyGraph:
                with contextlib.suppress(Rejected):
                    return graph.run(*inputs, *noise)  # type: ignore[no-any-return]
        # TensorFlow raises any error in its own words. A GPU would let a bad index through.
        with tf.device("CPU"):
            return _in_tensorflow(self.trace, *inputs, *noise)

    def refresh(self, known: Mapping[int, Any]) -> None:
        """Takes up the variables' current values. Those in `known`, by `id`, need not be read."""
        if self._numpy is None:
            return
        weights = [known[id(v)] if id(v) in known else v.numpy() for v in self._variables]
        self._accepts_weights = False
        with contextlib.suppress(Rejected):
            self._numpy.set_weights(weights)
            self._accepts_weights = True


def _in_tensorflow(trace: Trace, *inputs: Any) -> Sequence[Any]:
    return [tensor.numpy() for tensor in trace.function(*map(tf.constant, inputs))]


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(
        f"A policy runs in TensorFlow because of {reason}. With a small network, acting is then "
        "about 25 times slower than on NumPy.",
        stacklevel=1,
    )
