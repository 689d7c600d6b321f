"""Runs a TensorFlow function that updates variables as machine code.

The variables stay TensorFlow's, so any code may read or assign them between two calls. A call
copies them in and, if it succeeds, copies back those that it assigns.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from berus.agents.runtime.graph_nodes import Body, Library, nodes_of
from berus.agents.runtime.native import second_core
from berus.agents.runtime.native.interpreter import Handle, Interpreter
from berus.agents.runtime.native.program import Machine, Program
from berus.agents.runtime.native.tape import Tape
from berus.agents.runtime.native.tracer import Tracer, lift
from berus.errors import Unsupported
from berus.layout import ArraySpec

_MOST_BYTES = 2**29
_MOST_MULTIPLICATIONS = 2**29
"""Beyond these, XLA's products are about as fast, and can use several cores."""


class NativeUpdate:
    """A concrete function's program, for any variables of the same shapes.

    Making it may raise `Unsupported`. `variables` must have all that the function uses.
    """

    def __init__(self, concrete: Any, variables: Sequence[Any]) -> None:
        tape, graph_def = Tape(_MOST_BYTES, _MOST_MULTIPLICATIONS), concrete.graph.as_graph_def()

        def tracer(like: Any) -> Tracer:
            return Tracer(tape, tape.new(like.shape, ArraySpec.like(like).dtype))

        captured, positions = (
            concrete.captured_inputs,
            {id(v.handle): n for n, v in enumerate(variables)},
        )
        if any(x.dtype == tf.resource and id(x) not in positions for x in captured):
            raise Unsupported("a resource that is not a variable, such as a lookup table")
        self.read = _Bundling(variables, [positions[id(x)] for x in captured if id(x) in positions])
        bundles = list(map(tracer, self.read.bundles))
        handles = {n: Handle(value) for n, value in self.read.split(bundles).items()}
        inputs = list(map(tracer, concrete.inputs[: len(concrete.inputs) - len(captured)]))
        others = (
            handles[positions[id(x)]] if id(x) in positions else np.asarray(x) for x in captured
        )

        names = ([x.name for x in tensors] for tensors in (concrete.inputs, concrete.outputs))
        body = Body(next(names), nodes_of(graph_def), next(names))
        outputs = Interpreter(tape, Library(graph_def)).run(body, [*inputs, *others])

        self.assigned = _Bundling(variables, [n for n, x in handles.items() if x.is_assigned])
        self.num_outputs = len(outputs)
        outputs += self.assigned.join({n: handle.value for n, handle in handles.items()})
        given, made = ([lift(tape, x).view for x in own] for own in ([*inputs, *bundles], outputs))
        self.program = Program(tape, given, made, two_cores=second_core.is_allowed())


class NativeFunction:
    """A `NativeUpdate` on these variables. A call may raise `Rejected`."""

    def __init__(self, update: NativeUpdate, variables: Sequence[Any]) -> None:
        self._machine, self._count = Machine(update.program, is_brief=False), update.num_outputs
        self._read = _call_on(_reader, update.read, variables)
        self._write = _call_on(_writer, update.assigned, variables)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        machine = self._machine
        values = [*inputs, *(memoryview(bundle) for bundle in self._read())]
        for array, value in zip(machine.inputs, values, strict=True):
            array[...] = value
        machine.run()
        # Given an array itself, TensorFlow might let a variable share its memory.
        self._write(*map(tf.constant, machine.outputs[self._count :]))
        return [array.copy() for array in machine.outputs[: self._count]]


class _Bundling:
    """Variables move in a bundle for each dtype, since TensorFlow takes long over each tensor."""

    def __init__(self, variables: Sequence[Any], positions: Sequence[int]) -> None:
        specs = {n: ArraySpec.like(variables[n]) for n in positions}
        order = sorted(specs, key=lambda n: (specs[n].dtype.name, specs[n].shape, n))
        by_dtype = itertools.groupby(order, lambda n: specs[n].dtype)
        self._groups = [{n: specs[n] for n in group} for _, group in by_dtype]
        self.positions = order
        self.specs = tuple(tuple(group.values()) for group in self._groups)
        self.bundles = list(map(_bundle, self.specs))

    def split(self, bundles: Sequence[Any]) -> dict[int, Any]:
        values: dict[int, Any] = {}
        for group, bundle in zip(self._groups, bundles, strict=True):
            parts = np.split(bundle, np.cumsum(_sizes(group.values()))[:-1])
            values |= {n: x.reshape(group[n].shape) for n, x in zip(group, parts, strict=True)}
        return values

    def join(self, values: dict[int, Any]) -> list[Any]:
        return [np.concatenate([values[n].reshape(-1) for n in group]) for group in self._groups]


_Specs = tuple[tuple[ArraySpec, ...], ...]


def _call_on(make: Any, bundling: _Bundling, variables: Sequence[Any]) -> Callable[..., Any]:
    """Calls what `make` gives on those variables, and on any further tensors."""
    if not bundling.specs:
        return lambda: []
    function, handles = make(bundling.specs), [variables[n].handle for n in bundling.positions]
    dtypes = [x.dtype for x in function.outputs]
    return lambda *more: tf.raw_ops.StatefulPartitionedCall(
        args=[*handles, *more], Tout=dtypes, f=function, executor_type="SINGLE_THREADED_EXECUTOR"
    )


@functools.cache
def _reader(specs: _Specs) -> Any:
    """It takes the handles as arguments, and so serves every agent of these shapes."""

    def read(*handles: Any) -> list[Any]:
        remaining, flat = iter(handles), tf.constant([-1])
        values = [
            [tf.raw_ops.ReadVariableOp(resource=next(remaining), dtype=x.dtype) for x in group]
            for group in specs
        ]
        return [tf.concat([tf.reshape(x, flat) for x in group], 0) for group in values]

    return _traced(read, specs, [])


@functools.cache
def _writer(specs: _Specs) -> Any:
    def write(*tensors: Any) -> Any:
        remaining = iter(tensors)
        for group, bundle in zip(specs, tensors[-len(specs) :], strict=True):
            for spec, part in zip(group, tf.split(bundle, _sizes(group)), strict=True):
                value = tf.reshape(part, spec.shape)
                tf.raw_ops.AssignVariableOp(resource=next(remaining), value=value)
        return tf.zeros([])

    return _traced(write, specs, [tf.TensorSpec(x.shape, x.dtype) for x in map(_bundle, specs)])


def _traced(function: Any, specs: _Specs, more: list[Any]) -> Any:
    handles = [tf.TensorSpec([], tf.resource)] * sum(map(len, specs))
    return tf.function(function, autograph=False).get_concrete_function(*handles, *more)


def _bundle(group: Sequence[ArraySpec]) -> ArraySpec:
    return ArraySpec((sum(_sizes(group)),), group[0].dtype)


def _sizes(group: Any) -> list[int]:
    return [math.prod(spec.shape) for spec in group]
