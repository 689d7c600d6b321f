"""Functions that XLA compiles, called on NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from berus._layout import unpacker
from berus._runtime import without_native_logs
from berus.agents._definition import Tensor
from berus.types import NestedArray, NestedSpec, NestedTensor


class Compiled:
    """A function from tensors to a list of them, compiled for the shapes of its first call."""

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        self._function = tf.function(function, jit_compile=True, autograph=False)
        self._concrete: Any = None

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        tensors = [tf.constant(array) for array in arrays]
        if self._concrete is None:
            self._concrete = self._function.get_concrete_function(*tensors)
            with without_native_logs():
                return self(arrays)
        return [output.numpy() for output in self._concrete(*tensors)]


def for_one_item(
    function: Callable[[NestedTensor], Tensor], signature: NestedSpec
) -> Callable[[NestedArray], Any]:
    """Makes a function of batches into one of a single item."""
    unpack = unpacker(signature)
    compiled = Compiled(lambda *leaves: [function(unpack(leaves))])
    return lambda item: compiled([np.asarray(leaf)[None] for leaf in tree.flatten(item)])[0][0]
