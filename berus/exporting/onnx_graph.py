"""Builds an ONNX graph for a batch of any size from a computation on one example.

A policy is traced for a batch of one, with all its shapes fixed. Here each tensor that depends on
an input gets a further first axis, the real batch, which the shapes in this module leave out. So no
row can affect another, whatever the policy does along its own axes.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from berus.layout import ArraySpec

_BATCH = "batch"
_WIDER = {"b": np.int32, "i": np.int32, "u": np.int64, "f": np.float32}


class Varying(NamedTuple):
    """A tensor of the graph. It has the batch axis before `shape`."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


Value = Varying | NDArray[Any]
"""An array is a constant, and has no batch axis."""


class Graph:
    """The nodes so far. Its methods return new values, and fold what is constant."""

    def __init__(self, reserved: Sequence[str]) -> None:
        """`reserved` are the names of the inputs and the outputs."""
        self._names = (x for i in itertools.count() if (x := f"t{i}") not in reserved)
        self._nodes, self._inputs, self._outputs = list[Any](), list[Any](), list[Any]()
        self._constants: dict[str, Any] = {}
        self._reshaped: dict[str, Varying] = {}

    def input(self, name: str, spec: ArraySpec) -> Any:
        """The batch takes the place of the spec's first axis, which is 1."""
        value = Varying(name, spec.shape[1:], spec.dtype)
        self._inputs.append(_described(value))
        return self.reshape(value, spec.shape)

    def output(self, name: str, value: Value) -> None:
        """The reverse of `input`."""
        source = self.varying(self.reshape(value, value.shape[1:]))
        self._nodes.append(helper.make_node("Identity", [source.name], [name]))
        self._outputs.append(_described(source._replace(name=name)))

    def noise(self, distribution: str, shape: Sequence[int]) -> Varying:
        like = self.varying(np.zeros(shape, np.float32))
        return self.add(f"Random{distribution.title()}Like", [like], like)

    def add(self, op: str, inputs: Sequence[Any], like: Any, **attributes: Any) -> Varying:
        """A node whose output has the shape and the dtype of `like`. A list stands for int64s."""
        output = next(self._names)
        self._nodes.append(
            helper.make_node(op, list(map(self._name, inputs)), [output], **attributes)
        )
        return Varying(output, tuple(like.shape), np.dtype(like.dtype))

    def varying(self, x: Value) -> Varying:
        """With the batch axis, even if it is constant."""
        if isinstance(x, Varying):
            return x
        sizes = ArraySpec((), np.dtype(np.int64))
        batch = self.add("Shape", [Varying(self._inputs[0].name, (), x.dtype)], sizes, end=1)
        return self.add("Expand", [x, self.add("Concat", [batch, x.shape], sizes, axis=0)], x)

    def reshape(self, x: Any, shape: Sequence[int]) -> Any:
        if not isinstance(x, Varying):
            return x.reshape(shape)
        x = self._reshaped.get(x.name, x)
        if x.shape == tuple(shape):
            return x
        result = self.add("Reshape", [x, [-1, *shape]], ArraySpec(tuple(shape), x.dtype))
        self._reshaped[result.name] = x
        return result

    def with_rank(self, x: Value, rank: int) -> Any:
        """With axes of 1 in front, so that broadcasting does not meet the batch axis."""
        return self.reshape(x, (1,) * (rank - len(x.shape)) + x.shape)

    def cast(self, x: Value, dtype: Any) -> Any:
        if x.dtype == dtype:
            return x
        if not isinstance(x, Varying):
            return x.astype(dtype)
        like = ArraySpec(x.shape, np.dtype(dtype))
        return self.add("Cast", [x], like, to=helper.np_dtype_to_tensor_dtype(like.dtype))

    def widened(self, x: Value) -> Any:
        """As a signed number of at least 32 bits. Runtimes have few kernels for anything else."""
        is_wide = x.dtype.kind in "if" and x.dtype.itemsize >= 4
        return x if is_wide else self.cast(x, _WIDER[x.dtype.kind])

    def transpose(self, x: Value, axes: Sequence[int]) -> Any:
        if not isinstance(x, Varying):
            return x.transpose(axes)
        like = ArraySpec(tuple(x.shape[axis] for axis in axes), x.dtype)
        return self.add("Transpose", [x], like, perm=[0, *(outer(x, axis) for axis in axes)])

    def proto(self) -> Any:
        """The graph, without the nodes and the constants that no output needs."""
        needed, nodes = {output.name for output in self._outputs}, []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = [
            numpy_helper.from_array(x, name)
            for name, x in self._constants.items()
            if name in needed
        ]
        return helper.make_graph(nodes[::-1], "policy", self._inputs, self._outputs, constants)

    def _name(self, x: Any) -> str:
        if isinstance(x, Varying):
            return x.name
        name = next(self._names)
        self._constants[name] = np.asarray(x, getattr(x, "dtype", np.int64))
        return name


def outer(x: Any, axis: int) -> int:
    """Where an axis of a varying `x` is in the graph."""
    return 1 + axis % len(x.shape)


def _described(x: Varying) -> Any:
    dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
    return helper.make_tensor_value_info(x.name, dtype, [_BATCH, *x.shape])
