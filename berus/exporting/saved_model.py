"""A policy's step as a TensorFlow SavedModel."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from berus.agents.policy import Tensor
from berus.exporting.check import Model
from berus.exporting.step import Step, typical_noise


def write(step: Step, path: Path, *, noise: bool) -> None:
    """Its signatures are "serving_default" and, with a state, "initial_state"."""

    def one(rows: Sequence[Tensor]) -> list[Tensor]:
        batches = [row[None] for row in rows[: len(step.inputs)]]
        return [x[0] for x in step.trace.function(*batches, *rows[len(batches) :])]

    def act(*inputs: Tensor) -> dict[str, Tensor]:
        count, draws = tf.shape(inputs[0])[0], []
        for distribution, shape in step.trace.draws:
            if noise:
                draws.append(getattr(tf.random, distribution)([count, *shape]))
            else:
                draws.append(tf.broadcast_to(typical_noise(distribution, shape), [count, *shape]))
        outputs = tf.vectorized_map(one, [*inputs, *draws], warn=False)
        return {
            name: tf.ensure_shape(x, [None, *spec.shape[1:]])
            for (name, spec), x in zip(step.outputs.items(), outputs, strict=True)
        }

    def initial_state() -> dict[str, Tensor]:
        return {name: tf.constant(x) for name, x in step.initial_state.items()}

    traced = functools.partial(tf.function, autograph=False)
    specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype, name) for name, x in step.inputs.items()]
    signatures = {"serving_default": traced(act).get_concrete_function(*specs)}
    if step.initial_state:
        signatures["initial_state"] = traced(initial_state).get_concrete_function()
    module = tf.Module()
    module.weights = step.trace.variables
    tf.saved_model.save(module, str(path), signatures)


def load(path: Path) -> Model:
    loaded = tf.saved_model.load(str(path))

    def run(inputs: Mapping[str, Any]) -> dict[str, Any]:
        tensors = {name: tf.constant(x) for name, x in inputs.items()}
        outputs = loaded.signatures["serving_default"](**tensors)
        return {name: x.numpy() for name, x in outputs.items()}

    return run
