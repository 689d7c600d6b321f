"""Each op in onnxruntime, on a batch, against TensorFlow's on each of its rows."""

import contextlib
import types

import numpy as np
import pytest
import tensorflow as tf
import tree
from op_uses import DTYPES, SHAPE, USES, assert_alike, random_graph, sample

import berus
from berus.agents.runtime.trace import Trace
from berus.exporting import onnx_model
from berus.layout import ArraySpec

KERNEL = np.sin(np.arange(24)).reshape(3, 2, 2, 2)


def image(x):
    return tf.reshape(tf.tile(x, [1, 7])[:, :35], [2, 7, 5, 2])


def places(x):
    return tf.reshape(tf.argmax(tf.cast(x, tf.float32), 0), [2, 3])


WRITABLE = USES | {
    "Conv2D": lambda x: [
        tf.nn.conv2d(image(x), tf.constant(KERNEL, x.dtype), (2, 1), padding)
        for padding in ("VALID", "SAME")
    ],
    "MirrorPad": lambda x: tf.pad(x, [[0, 3], [2, 1]], "REFLECT"),
    "PadV2": lambda x: tf.pad(x, [[1, 0], [2, 1]], constant_values=tf.ones([], x.dtype)),
    "gathers by indices that vary": lambda x: [
        tf.gather(source, places(x), axis=axis) for source in (x, np.eye(5)[:4]) for axis in (0, 1)
    ],
    "one_hot of indices that vary": lambda x: tf.one_hot(places(x) - 1, 3),
    "constants beside what varies": lambda x: [
        tf.concat([x[:, :0], tf.ones_like(x), x], axis=1),
        tf.stack([tf.zeros_like(x), x]),
        tf.ones([2, 3, 4]) @ tf.cast(x, tf.float32),
        tf.ones([2, 1, 1]) + tf.cast(x[0], tf.float32),
    ],
}


def run_in_onnx(function, batch, path):
    spec = ArraySpec((1, *SHAPE), batch.dtype)
    trace = Trace.of(lambda x, _: [y[None] for y in tree.flatten(function(x[0]))], spec)
    outputs = {f"y{i}": leaf for i, leaf in enumerate(trace.output_spec)}
    step = types.SimpleNamespace(trace=trace, inputs={"x": spec}, outputs=outputs, initial_state={})
    onnx_model.write(step, path, noise=True)
    return list(onnx_model.load(path)({"x": batch}).values())


@pytest.mark.parametrize(
    "dtype", [x if x == "float32" else pytest.param(x, marks=pytest.mark.long) for x in DTYPES]
)
def test_every_op_is_right_for_each_row_of_a_batch(dtype, tmp_path):
    rng = np.random.default_rng(0)
    batch, compared = np.stack([sample(dtype, rng) for _ in range(3)]), 0
    if "int" in dtype:  # ONNX leaves open what a sum or a product does on overflow.
        batch = batch % 5 - 2 * (batch.dtype.kind == "i")
    for name, use in WRITABLE.items():
        try:
            expected = [tree.flatten(use(tf.constant(x))) for x in batch]
        except (tf.errors.OpError, TypeError, ValueError):
            continue
        with contextlib.suppress(*[berus.UsageError] * (dtype == "float64")):
            results = run_in_onnx(use, batch, tmp_path / "model.onnx")
            for ours, theirs in zip(results, zip(*expected, strict=True), strict=True):
                theirs = tf.stack(theirs)
                if dtype == "float64" and name in ("AvgPool", "Conv2D", "MaxPool"):
                    ours, theirs = ours.astype("float32"), tf.cast(theirs, "float32")
                assert_alike(ours, theirs, name)
            compared += 1
    assert compared == len(WRITABLE) if dtype == "float32" else compared > 20


@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph_is_right(seed, tmp_path):
    rng = np.random.default_rng(seed)
    run, steps = random_graph(rng)
    batch = np.stack([sample("float32", rng) for _ in range(2)])
    tensors, compared = [x[1] for x in run_in_onnx(run, batch, tmp_path / "model.onnx")], 0
    for ours, (step, i, j) in zip(tensors[3:], steps, strict=True):
        if np.isfinite([tensors[i], tensors[j]]).all():
            theirs = step(tf.constant(tensors[i]), tf.constant(tensors[j]))
            scale = 1 + np.abs(tensors[i]).max()
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5 * scale)
            compared += 1
    assert compared


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (USES["Conv2D"], "a convolution whose kernel depends on the observation"),
        (USES["MirrorPad"], "padding that is symmetric"),
        (tf.math.lgamma, "the op Lgamma"),
        (lambda x: tf.cond(x[0, 0] > 0, lambda: x, lambda: -x), "the op StatelessIf"),
    ],
)
def test_what_cannot_be_written_is_named(function, named, tmp_path):
    with pytest.raises(berus.UsageError, match=f"cannot write {named}.* Try --saved-model"):
        run_in_onnx(function, np.ones((1, *SHAPE), np.float32), tmp_path / "model.onnx")
