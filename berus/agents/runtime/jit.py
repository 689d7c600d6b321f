"""Functions that are compiled, by berus or else by XLA, and called on NumPy arrays."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from berus.agents.policy import Tensor
from berus.agents.runtime.native.function import NativeFunction, NativeUpdate
from berus.agents.runtime.numpy_ops import Rejected
from berus.agents.runtime.random_ops import Seeds, seeded_by
from berus.agents.runtime.trace import without_autograph
from berus.agents.runtime.xla import launcher
from berus.layout import unpacker
from berus.machine import without_native_logs
from berus.types import NestedArray, NestedSpec, NestedTensor

_LARGE = 8192
"""An input with more numbers than this costs more to copy into a bundle than to send alone."""


class Portable(NamedTuple):
    """What a `Compiled` can take from another, whose function is the same but for its variables."""

    inputs: "_Bundles"
    outputs: "_Bundles"
    update: NativeUpdate


class Compiled:
    """A function from tensors to a list of them, compiled for the shapes of its first call.

    TensorFlow takes tens of microseconds over each tensor that goes in or out, so they travel
    in a few flat bundles.

    Attributes:
        native: berus's own compilation, if there is no GPU, and the function is small enough for
            one core and has only ops that it knows.
        portable: The same for other `variables`, if the function uses none but those.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[Tensor]],
        seeds: Seeds,
        variables: Sequence[Any] = (),
        portable: Portable | None = None,
    ) -> None:
        """`seeds` is for any stateful random ops in the function."""
        self._function, self._seeds, self._variables = function, seeds, variables
        self._concrete: Any = None
        self._launch: Any = None
        self.native: NativeFunction | None = None
        self.portable = portable
        if portable is not None:
            self._inputs, self._outputs, update = portable
            self.native = NativeFunction(update, variables)

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        if self._concrete is None and self.native is None:
            self._inputs = _Bundles(arrays, _LARGE)
            self._trace(self._inputs.join(arrays, _join_arrays))
            self._compile()
        outputs = self._run(self._inputs.join(arrays, _join_arrays))
        return self._outputs.split(outputs, np.ndarray.reshape)

    def _run(self, bundles: list[Any]) -> list[Any]:
        if self.native is not None:
            with contextlib.suppress(Rejected):  # It has then changed no variable.
                return self.native(bundles)
        if self._concrete is None:
            self._trace(bundles)
        if self._launch is None:
            self._launch = launcher(self._concrete)
            with without_native_logs():
                return self._in_xla(bundles)
        return self._in_xla(bundles)

    def _in_xla(self, bundles: list[Any]) -> list[Any]:
        inputs = [tf.constant(bundle) for bundle in bundles]
        try:
            outputs = self._launch(inputs)
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError(f"An update does not fit in memory: {error.message}") from None
        return [bundle.numpy() for bundle in outputs]

    def _trace(self, bundles: list[Any]) -> None:
        def bundled(*inputs: Tensor) -> list[Tensor]:
            outputs = self._function(*self._inputs.split(inputs, tf.reshape))
            self._outputs = _Bundles(outputs, math.inf)
            return self._outputs.join(outputs, _join_tensors)

        specs = [tf.TensorSpec(x.shape, x.dtype) for x in bundles]
        compiled = tf.function(bundled, jit_compile=True, autograph=False)
        with seeded_by(self._seeds), without_autograph():
            self._concrete = compiled.get_concrete_function(*specs)

    def _compile(self) -> None:
        if len(tf.config.list_logical_devices()) > 1:
            return
        known = {id(variable.handle) for variable in self._variables}
        others = [x for x in self._concrete.variables if id(x.handle) not in known]
        # Whatever goes wrong on tracers, XLA can still run the function, or say why not.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            update = NativeUpdate(self._concrete, [*self._variables, *others])
            self.native = NativeFunction(update, [*self._variables, *others])
            self.portable = None if others else Portable(self._inputs, self._outputs, update)


class _Bundles:
    """Where each of some arrays or tensors lies once those of one dtype are laid end to end."""

    def __init__(self, values: Sequence[Any], largest: float) -> None:
        members: dict[Any, list[int]] = {}
        sizes = [math.prod(value.shape) for value in values]
        self._slices = []
        for index, (value, size) in enumerate(zip(values, sizes, strict=True)):
            key = value.dtype.name if size <= largest else index
            start = sum(sizes[earlier] for earlier in members.setdefault(key, []))
            members[key].append(index)
            self._slices.append(([*members].index(key), start, start + size, tuple(value.shape)))
        self._members = list(members.values())

    def join(self, values: Sequence[Any], join: Callable[[list[Any]], Any]) -> list[Any]:
        return [join([values[index] for index in members]) for members in self._members]

    def split(self, bundles: Sequence[Any], reshape: Callable[..., Any]) -> list[Any]:
        return [reshape(bundles[n][start:end], shape) for n, start, end, shape in self._slices]


def _join_arrays(arrays: list[Any]) -> Any:
    return np.concatenate(arrays, None) if len(arrays) > 1 else arrays[0].ravel()


def _join_tensors(tensors: list[Tensor]) -> Tensor:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)


def for_one_item(
    function: Callable[[NestedTensor], Tensor], signature: NestedSpec
) -> Callable[[NestedArray], Any]:
    """Makes a function of batches into one of a single item."""
    unpack = unpacker(signature)
    compiled = Compiled(lambda *leaves: [function(unpack(leaves))], Seeds(tf.zeros([], tf.int64)))
    return lambda item: compiled([np.asarray(leaf)[None] for leaf in tree.flatten(item)])[0][0]
