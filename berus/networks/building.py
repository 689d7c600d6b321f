"""Creating, finding and copying the variables of Sonnet modules."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import sonnet as snt
import tensorflow as tf
import tree

from berus.layout import array_specs, is_nest
from berus.types import NestedSpec, NestedTensor

ModuleT = TypeVar("ModuleT", bound=snt.Module)


def zero_batch(spec: NestedSpec) -> NestedTensor:
    """A batch of one value of that spec, all zeros."""
    return tree.map_structure(lambda leaf: tf.zeros([1, *leaf.shape], leaf.dtype), spec)


def unbatched_spec(batch: NestedTensor) -> NestedSpec:
    """The shapes and dtypes of one row of a batch, as for the `extras_spec` of an experience."""
    return array_specs(tree.map_structure(lambda leaf: leaf[0], batch))


def untracked(spec: NestedSpec) -> Callable[[], NestedSpec]:
    """A function that returns `spec`, for a module to keep in an attribute.

    If the attribute were the nest itself, Sonnet would replace its dicts and lists with wrappers.
    """
    return lambda: spec


def build(module: ModuleT, *input_specs: NestedSpec) -> ModuleT:
    """Creates the variables of `module` by calling it on a batch of zeros, and returns it."""
    module(*zero_batch(input_specs))
    return module


def variables_of(holder: Any) -> list[tf.Variable]:
    """The variables in a module, or in a nest of modules and variables, in a fixed order."""
    if isinstance(holder, tf.Variable):
        return [holder]
    if isinstance(holder, tf.Module):
        # Sonnet's own property raises for a module that has none.
        return list(tf.Module.variables.fget(holder))
    if is_nest(holder):
        parts = holder.values() if isinstance(holder, Mapping) else holder
        return [variable for part in parts for variable in variables_of(part)]
    return []


def trainable_variables(holder: Any) -> list[tf.Variable]:
    """Those of `variables_of(holder)` that gradients may change."""
    return [variable for variable in variables_of(holder) if variable.trainable]


def clone(module: ModuleT) -> ModuleT:
    """A module with the same weights in variables of its own, such as a target network."""
    return copy.deepcopy(module)


def copy_weights(source: snt.Module, target: snt.Module, step_size: Any = 1.0) -> None:
    """Updates a target network: `target += step_size * (source - target)`.

    A `step_size` of 1 makes an exact copy, and a small one is Polyak averaging. It may be a tensor.
    """
    is_copy = not tf.is_tensor(step_size) and step_size == 1
    for new, old in zip(source.variables, target.variables, strict=True):
        old.assign(new if is_copy else old + tf.cast(step_size, old.dtype) * (new - old))
