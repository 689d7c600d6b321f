"""Each NumPy op against TensorFlow's, and the check against each op when it is broken."""

import contextlib
import dataclasses

import numpy as np
import pytest
import tensorflow as tf
import tree
from op_uses import DTYPES, SHAPE, USES, assert_alike, random_graph, sample

from berus.agents.runtime import numpy_ops as ops
from berus.agents.runtime.inference import Inference
from berus.agents.runtime.numpy_graph import NumpyGraph
from berus.agents.runtime.trace import Trace
from berus.specs import Array

pytestmark = pytest.mark.filterwarnings("ignore:A policy runs in TensorFlow")


def trace_of(function, dtype="float32"):
    return Trace.of(lambda x, _: function(x), Array(SHAPE, dtype))


def inference_of(trace):
    """Of a copy, which has not been checked."""
    return Inference(dataclasses.replace(trace), np.random.default_rng(0))


def test_every_op_has_a_use():
    assert set(USES) == {*ops._PLAIN, *ops._CONFIGURED}


@pytest.mark.long
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_op_is_right_on_every_dtype_that_tensorflow_takes(dtype):
    x, expected = sample(dtype, np.random.default_rng(0)), {}
    for name, use in USES.items():
        with contextlib.suppress(tf.errors.OpError, TypeError, ValueError):
            expected[name] = use(tf.constant(x))
    assert len(expected) == len(USES) if dtype == "float32" else len(expected) > 20
    trace = trace_of(lambda x: {name: USES[name](x) for name in expected}, dtype)
    assert not isinstance(trace.translation, str)
    graph = NumpyGraph(trace.translation)
    with np.errstate(all="ignore"):
        graph.set_weights([variable.numpy() for variable in trace.variables])
        results = graph.run(x)
    for ours, (path, theirs) in zip(results, tree.flatten_with_path(expected), strict=True):
        assert_alike(ours, theirs, str(path))


def skewed(value):
    """One entry is off: by 1%, by one, or from true to false."""
    if isinstance(value, list):
        return [*value[:-1], skewed(value[-1])]
    value = np.array(value)
    last = value.reshape(-1)[-1]
    value.flat[-1] = {"b": not last, "i": last + 1, "f": 1.01 * last + 0.01}[value.dtype.kind]
    return value


@pytest.mark.parametrize("name", sorted(set(USES) - {"Assert"}))
def test_the_check_finds_each_broken_op(name, monkeypatch):
    trace, numpy_op = trace_of(USES[name]), ops.numpy_op
    assert inference_of(trace).on_numpy

    def broken(node):
        op = numpy_op(node)
        is_data = node.op != "Const" or node.attributes["dtype"].is_floating
        return (lambda *xs: skewed(op(*xs))) if node.op == name and is_data else op

    monkeypatch.setattr(ops, "numpy_op", broken)
    assert not inference_of(trace).on_numpy
    assert trace.translation == f"a difference between NumPy's {name} and TensorFlow's"


def test_the_check_finds_a_dropped_assert(monkeypatch):
    trace = trace_of(lambda x: (tf.Assert(x[0, 0] > 0, ["It is not positive."]), x)[1])
    assert inference_of(trace).on_numpy
    monkeypatch.setitem(ops._PLAIN, "Assert", lambda condition: condition)
    assert not inference_of(trace).on_numpy


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_stays_on_numpy_and_is_right(seed):
    rng = np.random.default_rng(seed)
    run, steps = random_graph(rng)
    with np.errstate(all="ignore"):
        inference = inference_of(trace_of(run))
        assert inference.on_numpy
        for variable in inference.trace.variables:
            variable.assign(rng.normal(size=variable.shape))
        inference.refresh({})
        tensors = inference([sample("float32", rng)])
    compared = 0
    for ours, (step, i, j) in zip(tensors[3:], steps, strict=True):
        # TensorFlow leaves open what a maximum or an argmax makes of NaNs.
        if np.isfinite([tensors[i], tensors[j]]).all():
            theirs = step(tf.constant(tensors[i]), tf.constant(tensors[j]))
            scale = 1 + np.abs(tensors[i]).max()
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5 * scale)
            compared += 1
    assert compared
