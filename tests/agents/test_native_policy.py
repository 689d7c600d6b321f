"""Machine code against NumPy, which other tests hold against TensorFlow."""

import contextlib

import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

from berus.agents.runtime import trace as traces
from berus.agents.runtime.inference import Inference
from berus.agents.runtime.native.policy import NativeGraph
from berus.agents.runtime.numpy_graph import NumpyGraph
from berus.agents.runtime.trace import Trace
from berus.specs import Array
from tests.agents.test_numpy_ops import DTYPES, USES, sample, trace_of

NATIVE = [dtype for dtype in DTYPES if dtype != "float16"]
WITHOUT_KERNELS = {
    *("AvgPool", "Cast", "CheckNumerics", "Conv2D", "Einsum", "Erf", "Erfc", "MaxPool", "MirrorPad")
}
"""In at least one of their uses: the windows with SAME padding, and the cast to half precision."""


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    monkeypatch.setattr(traces, "check", lambda *_: None)


def assert_as_on_numpy(trace, x, name=""):
    results = []
    with np.errstate(all="ignore"):
        for graph, inputs in (
            (NativeGraph(trace.native, {}), [x]),
            (NumpyGraph(trace.translation), x),
        ):
            graph.set_weights([variable.numpy() for variable in trace.variables])
            results.append(graph.run(inputs))
    for ours, theirs in zip(*results, strict=True):
        assert (name, ours.shape, ours.dtype) == (name, theirs.shape, theirs.dtype)
        if ours.dtype.kind == "f":
            tolerance = 2e-5 if ours.itemsize == 4 else 1e-9
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(ours, theirs, name)


@pytest.mark.parametrize(
    "dtype", [x if x == "float32" else pytest.param(x, marks=pytest.mark.long) for x in NATIVE]
)
def test_every_op_with_a_kernel_gives_what_numpy_gives(dtype):
    x, native = sample(dtype, np.random.default_rng(0)), set()
    for name, use in USES.items():
        trace = None
        with contextlib.suppress(tf.errors.OpError, TypeError, ValueError):
            use(tf.constant(x))
            trace = trace_of(use, dtype)
        if trace and trace.native:
            assert_as_on_numpy(trace, x, name)
            native.add(name)
    assert native == set(USES) - WITHOUT_KERNELS if dtype == "float32" else len(native) > 5


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "uint64", "float64"])
def test_casts(dtype):
    x = sample(dtype, np.random.default_rng(0))
    targets = ["bool", "int32", "int64", "float32", "float64"] + ["uint8"] * (dtype != "float64")
    assert_as_on_numpy(trace_of(lambda x: [tf.cast(x, to) for to in targets], dtype), x)


def test_nans_infinities_and_ties():
    x = sample("float32", np.random.default_rng(0))
    x[0, 2], x[1, :2], x[2], x[3, 4] = np.nan, np.inf, 0, -np.inf
    names = "ArgMax", "ArgMin", "Less", "Max", "Maximum", "NotEqual", "Relu", "Sigmoid", "Sign"
    assert_as_on_numpy(trace_of(lambda x: [USES[name](x) for name in names]), x)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 127), (1, 600, 70), (2, 0, 3)])
def test_products_of_any_width(shape):
    rng, (rows, inner, columns) = np.random.default_rng(0), shape
    weights = tf.Variable(rng.normal(size=(inner, columns)), dtype="float32")
    x = np.float32(rng.normal(size=(rows, inner)) * (rng.random((rows, inner)) < 0.7))
    assert_as_on_numpy(Trace.of(lambda x, _: x @ weights, Array(x.shape, x.dtype)), x)


def test_the_mean_of_many_numbers_keeps_its_dtype():
    weights = tf.Variable([[1.0, 2.0], [3.0, 4.0]])
    x = np.float32(np.tile([1, 2], [1, 2**16, 1]))
    trace = Trace.of(lambda x, _: tf.reduce_mean(x, 1) @ weights, Array(x.shape, x.dtype))
    assert trace.native
    assert Inference(trace, np.random.default_rng(0))([x])[0].tolist() == [[7, 10]]


def test_a_constant_output_keeps_its_value():
    trace = Trace.of(lambda x, _: [(x + 1) * x - x, tf.constant([4.0, 5])], Array([2], np.float32))
    results = NativeGraph(trace.native, {}).run([np.float32([2, 3])])
    assert np.array(results).tolist() == [[4, 9], [4, 5]]


def test_any_byte_but_0_is_true():
    trace = Trace.of(lambda x, _: [tf.cast(x, "float32"), tf.where(x, 1, 0)], Array([4], bool))
    results = NativeGraph(trace.native, {}).run([np.uint8([0, 1, 2, 255]).view(bool)])
    assert np.array(results).tolist() == [[0, 1, 1, 1]] * 2


@pytest.mark.parametrize("number", [np.nan, 3e9, -3e9])
def test_a_float_that_no_integer_stands_for_is_left_to_tensorflow(number):
    trace = Trace.of(lambda x, _: tf.cast(x, "int32"), Array([2], np.float32))
    x = np.float32([-1.5, number])
    assert trace.native
    result = Inference(trace, np.random.default_rng(0))([x])[0]
    assert result.tolist() == tf.cast(x, "int32").numpy().tolist()


def test_windows_with_strides():
    layer, x = snt.Conv2D(3, (3, 2), (2, 1), padding="VALID"), np.float32(np.arange(96) % 7)
    x = x.reshape(1, 8, 6, 2)
    pooled = Trace.of(lambda x, _: tf.nn.max_pool2d(layer(x), 2, 1, "VALID"), Array(x.shape, "f"))
    assert_as_on_numpy(pooled, x)


def test_results_outlive_the_next_call_and_each_inference_has_its_own_weights():
    scale = tf.Variable(2.0)
    trace = Trace.of(lambda x, _: scale * x, Array([2], np.float32))
    first, second = (Inference(trace, np.random.default_rng(0)) for _ in range(2))
    assert trace.native
    scale.assign(3)
    second.refresh({})
    results = [run([np.float32([x, 1])])[0] for run, x in ((first, 1), (first, 5), (second, 5))]
    assert np.array(results).tolist() == [[2, 2], [10, 2], [15, 3]]


def test_a_graph_stays_on_numpy_after_any_error_on_tracers(monkeypatch):
    monkeypatch.setattr("berus.agents.runtime.native.kernels.elementwise", None)
    trace = Trace.of(lambda x, _: x + x, Array([2], np.float32))
    assert trace.native is None
    assert Inference(trace, np.random.default_rng(0))([np.float32([1, 2])])[0].tolist() == [2, 4]


def test_a_large_product_stays_on_numpy():
    weights = tf.Variable(tf.ones([600, 600]))
    trace = Trace.of(lambda x, _: x @ weights, Array([32, 600], np.float32))
    assert trace.native is None
    assert (Inference(trace, np.random.default_rng(0))([np.ones((32, 600), "f")])[0] == 600).all()
