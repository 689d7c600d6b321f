"""Runs a policy's NumPy program with one call into machine code.

NumPy takes about a microsecond over each op, however small its arrays. For a small network that is
nearly all the time. So the program is run once on tracers, and then their tape is run in its place.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from berus.agents.runtime import numpy_graph
from berus.agents.runtime.native.program import Machine, Program
from berus.agents.runtime.native.tape import Tape
from berus.agents.runtime.native.tracer import Tracer, lift, traceable
from berus.agents.runtime.numpy_graph import NumpyGraph
from berus.agents.runtime.numpy_ops import Op
from berus.errors import Unsupported

Draw = tuple[str, tuple[int, ...]]
"""A distribution, "uniform" or "normal", and a shape."""

_MOST_BYTES = 2**24
_MOST_MULTIPLICATIONS = 2**22
"""Beyond these, NumPy's cost for each call is small beside the work."""


class NativeProgram:
    """Raises `Unsupported` if the program's arrays are large, or an op has no kernel.

    Attributes:
        program: Its inputs are those of `source`, then what it needs of the weights, and then
            all the noise, which is the same memory as the last inputs of `source`.
        read: The positions of those other inputs of `source` that it reads.
    """

    def __init__(self, source: numpy_graph.Program, draws: Sequence[Draw]) -> None:
        tape = Tape(_MOST_BYTES, _MOST_MULTIPLICATIONS)

        def checked(register: int, op: Op) -> Op:
            def call(*arguments: Any) -> Any:
                is_traced = any(isinstance(x, Tracer) for x in arguments)
                result = (traceable(op) if is_traced else op)(*arguments)
                if _forms(result) != _forms(source.values[register]):
                    raise Unsupported("a result of another shape or dtype than on NumPy")
                return result

            return call

        def tracers(registers: Iterable[int]) -> list[Tracer]:
            return [Tracer(tape, tape.new(*_forms(source.values[r])[0])) for r in registers]

        inputs, weights = tracers(range(source.num_inputs - len(draws))), tracers(source.derived)
        sizes = [math.prod(shape) for _, shape in draws]
        noise = Tracer(tape, tape.new([sum(sizes)], np.float32))
        ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
        drawn = [noise[slice(*x)].reshape(shape) for x, (_, shape) in zip(ends, draws, strict=True)]
        graph = NumpyGraph(source, checked)
        graph.assign(dict(zip(source.derived, weights, strict=True)))
        outputs = [lift(tape, x).view for x in graph.run(*inputs, *drawn)]
        used = {x.buffer for x in itertools.chain(outputs, *(step.inputs for step in tape.steps))}
        self.source, self.draws = source, draws
        self.read = [position for position, x in enumerate(inputs) if x.view.buffer in used]
        self.program = Program(tape, [x.view for x in (*inputs, *drawn, *weights, noise)], outputs)


class NativeGraph:
    """A `NativeProgram` with weights and noise of its own. Its methods can raise `Rejected`.

    Attributes:
        noise: That of the latest run.
    """

    def __init__(self, native: NativeProgram, samplers: Mapping[str, Callable[..., Any]]) -> None:
        """`samplers` has a method of a `np.random.Generator` for each distribution."""
        machine, count = Machine(native.program, is_brief=True), native.source.num_inputs
        *self._weights, noise = machine.inputs[count:]
        self._inputs = [(position, machine.inputs[position]) for position in native.read]
        self.noise = machine.inputs[count - len(native.draws) : count]
        self._run, self._outputs = machine.run_alone, machine.outputs
        self._numpy = NumpyGraph(native.source)
        self._draws = []
        for distribution, draws in itertools.groupby(native.draws, lambda draw: draw[0]):
            own, noise = np.split(noise, [sum(math.prod(shape) for _, shape in draws)])
            self._draws.append(functools.partial(samplers[distribution], None, own.dtype, own))

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """`inputs` are without the noise."""
        for position, array in self._inputs:
            array[...] = inputs[position]
        for draw in self._draws:
            draw()
        self._run()
        return list(map(np.ndarray.copy, self._outputs))

    def set_weights(self, weights: Sequence[Any]) -> None:
        for array, value in zip(self._weights, self._numpy.derive(weights).values(), strict=True):
            array[...] = value


def _forms(result: Any) -> list[Any]:
    return [(x.shape, x.dtype) for x in (result if isinstance(result, list | tuple) else [result])]
