"""Endless constant transitions, for testing a learner without a table."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import dm_env
import numpy as np
import tree

from berus.config import Count, checked
from berus.machine import silence_tensorflow
from berus.replay import Sample, SampleInfo
from berus.specs import Array, EnvironmentSpec, make_environment_spec
from berus.types import NestedArray, NestedSpec, Transition
from berus.wrappers.leaves import placeholder


def constants(spec: NestedSpec) -> NestedArray:
    """Each leaf's `generate_value()`, made finite where that is an infinite lower bound."""

    def constant(leaf: Array) -> Any:
        value = leaf.generate_value()
        return placeholder(leaf) if leaf.dtype.kind == "f" and np.isinf(value).any() else value

    return tree.map_structure(constant, spec)


def transition_dataset(environment: dm_env.Environment) -> Any:
    """An endless `tf.data.Dataset` of one unbatched `Sample`, whose data is a `Transition`."""
    return transition_dataset_from_spec(make_environment_spec(environment))


def transition_dataset_from_spec(spec: EnvironmentSpec) -> Any:
    """`transition_dataset` for an environment with this spec."""
    silence_tensorflow()
    import tensorflow as tf

    from berus.replay.dataset import with_tuples

    info = SampleInfo(np.uint64(1), np.float64(1), np.int64(1), np.float64(1))
    return tf.data.Dataset.from_tensors(with_tuples(Sample(info, _transition(spec)))).repeat()


def transition_iterator(environment: dm_env.Environment) -> Callable[[int], Iterator[Transition]]:
    """A function from a batch size to an endless iterator of `Transition`s, in NumPy."""
    return transition_iterator_from_spec(make_environment_spec(environment))


def transition_iterator_from_spec(spec: EnvironmentSpec) -> Callable[[int], Iterator[Transition]]:
    """`transition_iterator` for an environment with this spec."""
    transition = _transition(spec)

    def batches(batch_size: int) -> Iterator[Transition]:
        rows = [transition] * checked("batch_size", batch_size, Count)
        return (tree.map_structure(lambda *x: np.stack(x), *rows) for _ in itertools.count())

    return batches


def _transition(spec: EnvironmentSpec) -> Transition:
    observation, action, reward, discount = constants(spec)
    return Transition(observation, action, reward, discount, observation)
