"""Runs a NumPy program with one call into machine code.

NumPy takes about a microsecond over each op, however small its arrays. For a small network that is
nearly all the time. So the program is run once on tracers, and then their tape is run in its place.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from berus.agents.runtime import kernels
from berus.agents.runtime import numpy_ops as ops
from berus.agents.runtime.numpy_graph import NumpyGraph, Program
from berus.agents.runtime.numpy_ops import Op, Rejected, Unsupported
from berus.agents.runtime.tape import Tape, Tracer


class _Place(NamedTuple):
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class NativeProgram:
    """A program's tape. Raises `Unsupported` if its arrays are large, or an op has no kernel."""

    def __init__(self, program: Program) -> None:
        self.program = program
        tape = Tape()
        traceable: dict[Op, Op] = {
            np.ndarray.argmax: np.argmax,
            np.ndarray.argmin: np.argmin,
            np.ndarray.dot: np.dot,
            np.ndarray.squeeze: np.squeeze,
            ops.gather: tape.gather,
            ops.require: tape.require,
            ops.sparse_matmul: functools.partial(tape.matmul, sparse=True),
        }

        def tracer(register: int) -> Tracer:
            return tape.new(program.values[register].shape, program.values[register].dtype)

        def checked(register: int, op: Op) -> Op:
            def call(*arguments: Any) -> Any:
                result = traceable.get(op, op)(*arguments)
                if _forms(result) != _forms(program.values[register]):
                    raise Unsupported("a result of another shape or dtype than on NumPy")
                return result

            return call

        inputs = list(map(tracer, range(program.num_inputs)))
        weights = {register: tracer(register) for register in program.derived}
        self.inputs = list(map(_place, inputs))
        self.weights = {register: _place(x) for register, x in weights.items()}
        graph = NumpyGraph(program, checked)
        graph.assign(weights)
        self.outputs = [_place(tape.lift(x)) for x in graph.run(*map(_tidy, inputs))]
        tape.require(True)  # The list must not be empty.
        self.calls = np.array(tape.calls, np.int64)
        self.constants, self.size = tape.constants, tape.size


class NativeGraph:
    """A `NativeProgram` with an arena and weights of its own. It is used as a `NumpyGraph` is."""

    def __init__(self, native: NativeProgram) -> None:
        block = np.zeros(native.size + kernels.MARGIN, np.uint8)
        arena = block[-block.ctypes.data % kernels.MARGIN :]  # No vector then spans cache lines.

        def view(place: _Place) -> Any:
            return np.ndarray(place.shape, place.dtype, arena.data, place.start)

        for start, value in native.constants.items():
            view(_Place(start, value.shape, value.dtype))[...] = value
        self._native, self._numpy = native, NumpyGraph(native.program)
        self._weights = {register: view(place) for register, place in native.weights.items()}
        self._inputs, self._outputs = (list(map(view, x)) for x in (native.inputs, native.outputs))
        self._arena = arena
        self._arguments = arena.ctypes.data, native.calls.ctypes.data, len(native.calls)
        self._runner = kernels.runner()

    def run(self, *inputs: Any) -> list[Any]:
        for view, value in zip(self._inputs, inputs, strict=True):
            view[...] = value
        if not self._runner(*self._arguments):
            raise Rejected
        return [view.copy() for view in self._outputs]

    def set_weights(self, weights: Sequence[Any]) -> None:
        derived = self._numpy.derive(weights)
        for register, view in self._weights.items():
            view[...] = derived[register]


def _forms(result: Any) -> list[Any]:
    return [(x.shape, x.dtype) for x in (result if isinstance(result, list | tuple) else [result])]


def _tidy(x: Tracer) -> Any:
    """Kernels take a true byte to be 1. Pillow, for one, makes booleans in which it is 255."""
    return Tracer(x.tape, x.addresses, np.dtype(np.uint8)) != 0 if x.dtype == bool else x


def _place(x: Tracer) -> _Place:
    return _Place(x.start(), x.shape, x.dtype)
