"""Runs a policy's NumPy program with one call into machine code.

NumPy takes about a microsecond over each op, however small its arrays. For a small network that is
nearly all the time. So the program is run once on tracers, and then their tape is run in its place.
"""

from collections.abc import Sequence
from typing import Any

from berus.agents.runtime import numpy_graph
from berus.agents.runtime.native.program import Machine, Program
from berus.agents.runtime.native.tape import Tape
from berus.agents.runtime.native.tracer import Tracer, lift, traceable
from berus.agents.runtime.numpy_graph import NumpyGraph
from berus.agents.runtime.numpy_ops import Op, Unsupported

_MOST_BYTES = 2**24
_MOST_MULTIPLICATIONS = 2**22
"""Beyond these, NumPy's cost for each call is small beside the work."""


class NativeProgram:
    """Raises `Unsupported` if the program's arrays are large, or an op has no kernel."""

    def __init__(self, source: numpy_graph.Program) -> None:
        tape = Tape(_MOST_BYTES, _MOST_MULTIPLICATIONS)

        def checked(register: int, op: Op) -> Op:
            def call(*arguments: Any) -> Any:
                is_traced = any(isinstance(x, Tracer) for x in arguments)
                result = (traceable(op) if is_traced else op)(*arguments)
                if _forms(result) != _forms(source.values[register]):
                    raise Unsupported("a result of another shape or dtype than on NumPy")
                return result

            return call

        tracers = {
            register: Tracer(tape, tape.new(*_forms(source.values[register])[0]))
            for register in (*range(source.num_inputs), *source.derived)
        }
        graph = NumpyGraph(source, checked)
        graph.assign(tracers)
        outputs = graph.run(*(tracers[register] for register in range(source.num_inputs)))
        inputs = [tracer.view for tracer in tracers.values()]
        self.source = source
        self.program = Program(tape, inputs, [lift(tape, x).view for x in outputs])


class NativeGraph:
    """A `NativeProgram` with weights of its own. It is used as a `NumpyGraph` is."""

    def __init__(self, native: NativeProgram) -> None:
        machine, count = Machine(native.program, is_brief=True), native.source.num_inputs
        self._inputs, self._weights = machine.inputs[:count], machine.inputs[count:]
        self._run, self._outputs = machine.run, machine.outputs
        self._numpy = NumpyGraph(native.source)

    def run(self, *inputs: Any) -> list[Any]:
        for array, value in zip(self._inputs, inputs, strict=True):
            array[...] = value
        self._run()
        return [array.copy() for array in self._outputs]

    def set_weights(self, weights: Sequence[Any]) -> None:
        for array, value in zip(self._weights, self._numpy.derive(weights).values(), strict=True):
            array[...] = value


def _forms(result: Any) -> list[Any]:
    return [(x.shape, x.dtype) for x in (result if isinstance(result, list | tuple) else [result])]
