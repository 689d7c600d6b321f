"""Runs a TensorFlow function that updates variables as machine code.

The variables stay TensorFlow's, so any code may read or assign them between two calls. A call
copies them in and, if it succeeds, copies back those that it assigns.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from berus.agents.runtime.graph_nodes import Body, Library, nodes_of
from berus.agents.runtime.native.interpreter import Handle, Interpreter
from berus.agents.runtime.native.program import Machine, Program
from berus.agents.runtime.native.tape import Tape
from berus.agents.runtime.native.tracer import Tracer, lift
from berus.agents.runtime.numpy_ops import Unsupported
from berus.layout import ArraySpec

_MOST_BYTES = 2**29
_MOST_MULTIPLICATIONS = 2**29
"""Beyond these, XLA's products are about as fast, and can use several cores."""


class NativeFunction:
    """Of a concrete function. Making it may raise `Unsupported`, and a call `Rejected`."""

    def __init__(self, concrete: Any) -> None:
        tape, graph_def = Tape(_MOST_BYTES, _MOST_MULTIPLICATIONS), concrete.graph.as_graph_def()

        def tracer(like: Any) -> Tracer:
            return Tracer(tape, tape.new(like.shape, ArraySpec.like(like).dtype))

        captured, variables = (
            concrete.captured_inputs,
            {id(v.handle): v for v in concrete.variables},
        )
        if any(x.dtype == tf.resource and id(x) not in variables for x in captured):
            raise Unsupported("a resource that is not a variable, such as a lookup table")
        self._read = _Variables(variables)
        bundles = list(map(tracer, self._read.bundles))
        handles = {key: Handle(value) for key, value in self._read.split(bundles).items()}
        inputs = list(map(tracer, concrete.inputs[: len(concrete.inputs) - len(captured)]))
        arguments = [*inputs, *(handles.get(id(x)) or np.asarray(x) for x in captured)]

        names = ([x.name for x in tensors] for tensors in (concrete.inputs, concrete.outputs))
        body = Body(next(names), nodes_of(graph_def), next(names))
        outputs = Interpreter(tape, Library(graph_def)).run(body, arguments)

        self._assigned = _Variables({k: v for k, v in variables.items() if handles[k].is_assigned})
        self._count = len(outputs)
        outputs += self._assigned.join({key: handle.value for key, handle in handles.items()})
        views = ([lift(tape, x).view for x in own] for own in ([*inputs, *bundles], outputs))
        self._machine = Machine(Program(tape, *views), is_brief=False)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        machine = self._machine
        for array, value in zip(machine.inputs, [*inputs, *self._read.get()], strict=True):
            array[...] = value
        machine.run()
        self._assigned.set(machine.outputs[self._count :])
        return [array.copy() for array in machine.outputs[: self._count]]


class _Variables:
    """Moves them in a bundle for each dtype, since TensorFlow takes long over each tensor."""

    def __init__(self, variables: dict[int, Any]) -> None:
        def dtype(key: int) -> str:
            return str(variables[key].dtype.name)

        self._groups = [
            {key: ArraySpec.like(variables[key]) for key in keys}
            for _, keys in itertools.groupby(sorted(variables, key=dtype), dtype)
        ]
        self._handles = [variables[key].handle for group in self._groups for key in group]
        self._specs = tuple(tuple(group.values()) for group in self._groups)
        self.bundles = list(map(_bundle, self._specs))

    def split(self, bundles: Sequence[Any]) -> dict[int, Any]:
        values: dict[int, Any] = {}
        for group, bundle in zip(self._groups, bundles, strict=True):
            parts = np.split(bundle, np.cumsum(_sizes(group.values()))[:-1])
            values |= {
                key: x.reshape(group[key].shape) for key, x in zip(group, parts, strict=True)
            }
        return values

    def join(self, values: dict[int, Any]) -> list[Any]:
        return [
            np.concatenate([values[key].reshape(-1) for key in group]) for group in self._groups
        ]

    def get(self) -> list[Any]:
        return [memoryview(bundle) for bundle in _call(_reader, self._specs, self._handles)]

    def set(self, bundles: Sequence[Any]) -> None:
        _call(_writer, self._specs, [*self._handles, *map(tf.constant, bundles)])


_Specs = tuple[tuple[ArraySpec, ...], ...]


def _call(make: Any, specs: _Specs, tensors: list[Any]) -> Any:
    if not specs:
        return []
    function = make(specs)
    dtypes = [x.dtype for x in function.outputs]
    return tf.raw_ops.StatefulPartitionedCall(
        args=tensors, Tout=dtypes, f=function, executor_type="SINGLE_THREADED_EXECUTOR"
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
