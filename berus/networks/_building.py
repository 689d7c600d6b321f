"""Creating and copying the variables of Sonnet modules."""

import copy
from collections.abc import Callable
from typing import TypeVar

import sonnet as snt
import tensorflow as tf
import tree

from berus.types import NestedSpec, NestedTensor

ModuleT = TypeVar("ModuleT", bound=snt.Module)


def zero_batch(spec: NestedSpec) -> NestedTensor:
    """A batch of one, all zeros."""
    return tree.map_structure(lambda leaf: tf.zeros([1, *leaf.shape], leaf.dtype), spec)


def untracked(spec: NestedSpec) -> Callable[[], NestedSpec]:
    """Holds a nest for a module. As a plain attribute, Sonnet would wrap its dicts and lists."""
    return lambda: spec


def build(module: ModuleT, *input_specs: NestedSpec) -> ModuleT:
    """Creates the variables of `module` by calling it on a batch of zeros, and returns it."""
    module(*zero_batch(input_specs))
    return module


def clone(module: ModuleT) -> ModuleT:
    """A module with the same weights in variables of its own, such as a target network."""
    return copy.deepcopy(module)


def copy_weights(source: snt.Module, target: snt.Module, step_size: float = 1.0) -> None:
    """Moves the variables of `target` to those of `source`, or that fraction of the way."""
    for new, old in zip(source.variables, target.variables, strict=True):
        old.assign(new if step_size == 1 else old + step_size * (new - old))
