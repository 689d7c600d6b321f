"""The NumPy route against TensorFlow, on inputs other than those that it checks itself on."""

import dataclasses
import gc
import warnings
import weakref

import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf
import tree

from berus.agents.runtime import numpy_ops
from berus.agents.runtime.inference import Inference, _warn_once
from berus.agents.runtime.trace import Trace
from berus.specs import Array

pytestmark = pytest.mark.filterwarnings("ignore:A policy runs in TensorFlow")

X = np.float32([[-3, 1, 2, 0, 0, 9], [5, 4, 3, 2, 1, 0]])


def recurrent(core):
    return lambda x: core(-x, core(x, core.initial_state(x.shape[0]))[1])


def image(x):
    return tf.reshape(tf.tile(x, [1, 21]), [-1, 9, 7, 2])


def nested_functions():
    layer = snt.Linear(6)
    inner = tf.function(lambda x: tf.split(layer(x), 2, 1)[::-1], autograph=False)
    outer = tf.function(lambda x, y: (y, inner(x)[0] - inner(y)[1]), autograph=False)
    return lambda x: outer(x, tf.tanh(x))


FUNCTIONS = {
    "mlp": lambda: snt.nets.MLP([7, 3]),
    "lstm": lambda: recurrent(snt.LSTM(4)),
    "gru": lambda: recurrent(snt.GRU(4)),
    "layer_norm": lambda: snt.LayerNorm(-1, True, True),
    "valid_conv": lambda: snt.Sequential([image, snt.Conv2D(3, (3, 2), (2, 1), padding="VALID")]),
    "same_conv": lambda: snt.Sequential([image, snt.Conv2D(3, 4, 2), snt.Flatten()]),
    "silu": lambda: snt.nets.MLP([7, 3], activation=tf.nn.silu),
    "selu": lambda: snt.nets.MLP([7, 3], activation=tf.nn.selu),
    "relu6": lambda: lambda x: tf.nn.relu6(3 * x),
    "pooling": lambda: (
        lambda x: [
            pool(image(x), (3, 2), 2, padding)
            for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)
            for padding in ("VALID", "SAME")
        ]
    ),
    "pad": lambda: (
        lambda x: [
            tf.pad(x, [[1, 0], [2, 3]], mode, value)
            for mode, value in [("CONSTANT", 0), ("CONSTANT", 7), ("REFLECT", 0), ("SYMMETRIC", 0)]
        ]
    ),
    "cumsum": lambda: lambda x: [tf.cumsum(x, 1), tf.cumsum(x, 0, exclusive=True, reverse=True)],
    "nested_functions": nested_functions,
    "embedding": lambda: snt.Sequential([lambda x: tf.argmin(x, 1), snt.Embed(6, 3)]),
    "ensemble": lambda: (
        lambda x: (
            tf.einsum("bi,hij->hbj", x, tf.ones([3, 6, 2])),
            tf.matmul(x[None], tf.stack([x, x]), transpose_b=True),
            tf.matmul(x, x, transpose_a=True),
        )
    ),
    "activations": lambda: (
        lambda x: [
            f(x)
            for f in (
                *(tf.nn.elu, tf.nn.gelu, tf.nn.leaky_relu, tf.nn.softplus, tf.nn.softmax),
                *(
                    tf.nn.log_softmax,
                    tf.abs,
                    tf.sign,
                    tf.sin,
                    tf.cos,
                    tf.floor,
                    tf.exp,
                    tf.negative,
                ),
                *(tf.zeros_like, tf.ones_like, tf.transpose, tf.stop_gradient, tf.square),
            )
        ]
    ),
    "positive": lambda: (
        lambda x: [
            f(x * x + 1)
            for f in (tf.sqrt, tf.math.log, tf.math.log1p, tf.math.erfc, lambda y: y**1.5)
        ]
    ),
    "reductions": lambda: (
        lambda x: [
            *(f(x, 1) for f in (tf.reduce_sum, tf.reduce_min, tf.reduce_prod, tf.argmax)),
            *(tf.reduce_max(x), tf.reduce_any(x > 0, 0), tf.reduce_all(x <= 1, 1, keepdims=True)),
        ]
    ),
    "logic": lambda: (
        lambda x: tf.where(
            (x >= 0) & ~(x < 1) | (x != x[:1]), tf.clip_by_value(x, -1, 1), tf.add_n([x, x, x])
        )
    ),
    "slices": lambda: (
        lambda x: [
            *(
                x[0],
                x[:, -1],
                x[..., None, 1:5:2],
                x[::-1],
                *tf.unstack(x),
                *tf.split(x, [1, -1, 2], 1),
            ),
            *(tf.squeeze(x[:1]), tf.expand_dims(x, -1), tf.broadcast_to(x, [3, 2, 6])),
            *(tf.gather(x, [3, 0], axis=1), tf.one_hot(tf.argmax(x, 1), 6), tf.concat([x, x], -1)),
            tf.fill(tf.shape(x), x[0, 0]) + tf.range(6.0),
        ]
    ),
}


def inference_of(function, seed=0, dtype=np.float32):
    trace = Trace.of(function, Array([2, 6], dtype))
    return Inference(trace, np.random.default_rng(seed))


def reloaded(inference):
    return Inference(Trace.load(inference.trace.export()), np.random.default_rng(0))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_numpy_gives_what_tensorflow_gives(name):
    function = FUNCTIONS[name]()
    inference = inference_of(lambda x, _: function(x))
    assert inference.on_numpy
    rng = np.random.default_rng(1)
    for variable in inference.trace.variables:
        variable.assign(rng.normal(size=variable.shape))
    inference.refresh({})
    for x in rng.normal(scale=2, size=(3, 2, 6)).astype(np.float32):
        expected = tree.flatten(function(tf.constant(x)))
        for ours, theirs in zip(inference([x]), expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.numpy().shape, theirs.numpy().dtype)
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        tf.sort,
        lambda x: tf.cond(x[0, 0] > 0, lambda: x, lambda: -x),
        lambda x: x[:, tf.argmax(x[0], output_type=tf.int32)],
        lambda x: tf.cast(tf.shape(tf.range(x[1, 0]))[0], tf.float32),
        lambda x: tf.cast(tf.cast(x, tf.bfloat16), tf.float32),
        lambda x: tf.nn.conv2d(image(x), tf.ones([2, 2, 2, 1]), 1, "SAME", dilations=2),
        lambda x: tf.nn.max_pool2d(image(x), [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
    ],
)
def test_anything_else_falls_back_to_tensorflow(function):
    inference = inference_of(lambda x, _: function(x))
    assert not inference.on_numpy
    np.testing.assert_array_equal(inference([X])[0], function(tf.constant(X)))


def test_a_lookup_table_falls_back_to_tensorflow():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([9], [4]), -1)
    inference = inference_of(lambda x, _: table.lookup(x), dtype=np.int32)
    assert not inference.on_numpy
    np.testing.assert_array_equal(inference([np.int32(X)])[0], np.where(X == 9, 4, -1))


def test_the_fall_back_is_announced_once_for_each_reason():
    _warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for function in tf.sort, tf.tanh, tf.sort, tf.atan, tf.atan:
            inference_of(lambda x, _, function=function: function(x))
    assert [str(warning.message) for warning in caught if warning.category is UserWarning] == [
        f"A policy runs in TensorFlow because of the op {op}. With a small network, acting is then "
        "about 25 times slower than on NumPy."
        for op in ("TopKV2", "Atan")
    ]


@pytest.mark.parametrize(
    ("function", "dtype", "scale", "expected"),
    [
        (lambda x: tf.reduce_mean(x, 1), np.int32, -1, [-1, -2]),
        (lambda x: tf.reduce_sum(x[1:], 1), np.uint8, 50, [238]),
        (lambda x: tf.reduce_prod(x[1:, :3], 1), np.int8, 2, [-32]),
        (lambda x: tf.nn.bias_add(x[None, :, :2], x[1, :2], "NCHW")[0, 0], np.float32, 1, [2, 6]),
    ],
)
def test_dtypes_and_formats_mean_what_they_do_in_tensorflow(function, dtype, scale, expected):
    x = (scale * X.astype(int)).astype(dtype)
    # As exploration does, the condition hides the op from the outputs on most inputs.
    hidden = inference_of(
        lambda x, _: tf.cast(x[1, 0] == 5 * scale, tf.float32) * tf.cast(function(x), tf.float32),
        dtype=dtype,
    )
    np.testing.assert_array_equal(function(tf.constant(x)), expected)
    np.testing.assert_array_equal(hidden([x])[0], expected)
    assert hidden.on_numpy


def test_a_float_beyond_a_narrow_integer_is_cast_as_tensorflow_does():
    inference = inference_of(lambda x, _: tf.cast(tf.tile(x, [8, 1]), tf.uint8))
    assert inference.on_numpy
    for x in np.abs(X) + 0.5, 100 * X:
        np.testing.assert_array_equal(inference([x])[0], tf.cast(np.tile(x, [8, 1]), tf.uint8))


@pytest.mark.parametrize("kind", [tf.constant, tf.Variable])
@pytest.mark.parametrize("indices", [lambda x: x[0, 0], lambda x: tf.tile(x, [9, 1])])
def test_an_index_out_of_range_is_an_error(kind, indices):
    table = kind([10.0, 11.0, 12.0])
    inference = inference_of(lambda x, _: tf.gather(table, indices(x)), dtype=np.int64)
    assert inference.on_numpy
    assert (inference([np.full((2, 6), 2)])[0] == 12).all()
    for index in -1, 3:
        with pytest.raises(tf.errors.InvalidArgumentError, match=rf"{index} is not in \[0, 3\)"):
            inference([np.full((2, 6), index)])


def test_a_negative_power_of_an_integer_is_an_error():
    inference = inference_of(lambda x, _: 2**x, dtype=np.int64)
    assert inference.on_numpy
    assert (inference([np.full((2, 6), 3)])[0] == 8).all()
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative integer powers"):
        inference([np.full((2, 6), -1)])


@pytest.mark.parametrize(
    "assertion",
    [
        lambda x: tf.Assert(x[0, 0] < 100, ["too far"]),
        lambda x: tf.Assert(x[0, 0] < 100, ["too far", x]),
        lambda x: tf.debugging.assert_less(x, 100.0, "too far"),
        lambda x: tf.debugging.assert_near(x, X, message="too far"),  # Only X passes it.
        lambda x: tf.debugging.assert_all_finite(tf.where(x < 100, x, np.inf), "too far"),
        tf.function(lambda x: (tf.Assert(x[0, 0] < 100, ["too far", x]), x)[1], autograph=False),
    ],
)
def test_an_assertion_holds_on_numpy_and_in_a_saved_policy(assertion):
    made = inference_of(lambda x, _: (assertion(x), 2 * x)[1])
    for inference in made, reloaded(made):
        assert inference.on_numpy
        with pytest.raises(tf.errors.InvalidArgumentError, match="too far"):
            inference([X + 200])
        inference.trace = None  # Any call into TensorFlow would now fail.
        np.testing.assert_array_equal(inference([X])[0], 2 * X)


def test_an_assertion_on_the_weights_fails_in_acting_and_only_while_it_is_false():
    scale = tf.Variable(2.0)
    inference = inference_of(lambda x, _: (tf.Assert(scale > 0, ["sign"]), scale * x)[1])
    scale.assign(-1)
    inference.refresh({})
    with pytest.raises(tf.errors.InvalidArgumentError, match="sign"):
        inference([X])
    scale.assign(3)
    inference.refresh({})
    inference.trace = None
    np.testing.assert_array_equal(inference([X])[0], 3 * X)


def test_a_side_effect_is_not_lost():
    calls = tf.Variable(0)
    inference = inference_of(lambda x, _: (calls.assign_add(1), x)[1])
    before = calls.numpy()
    inference([np.zeros((2, 6), np.float32)])
    assert calls.numpy() == before + 1


def test_a_wrong_numpy_op_is_caught(monkeypatch):
    monkeypatch.setitem(numpy_ops._PLAIN, "Tanh", np.sin)
    assert not inference_of(lambda x, _: tf.tanh(x)).on_numpy


@pytest.mark.parametrize(
    "hide",
    [
        lambda x: tf.sqrt(-1 - x * x),
        lambda x: tf.exp(1000 + x * x),
        lambda x: x + tf.gather([1.0, 2.0], 7 + tf.argmax(x[0])),
        lambda x: (tf.debugging.assert_equal(x, X), x)[1],
    ],
)
def test_neither_a_nan_nor_an_error_hides_a_wrong_op(hide, monkeypatch):
    trace = Trace.of(lambda x, _: tf.tanh(hide(x)), Array([2, 6], np.float32))
    assert Inference(trace, np.random.default_rng(0)).on_numpy
    monkeypatch.setitem(numpy_ops._PLAIN, "Tanh", lambda x: np.tanh(np.where(x < 9, -x, x)))
    assert not Inference(dataclasses.replace(trace), np.random.default_rng(0)).on_numpy


def test_the_check_has_weights_of_its_own(monkeypatch):
    layer = snt.Linear(3, w_init=snt.initializers.Zeros())
    monkeypatch.setitem(numpy_ops._PLAIN, "Relu", np.minimum)
    assert not inference_of(lambda x, _: tf.nn.relu(layer(x))).on_numpy
    assert not layer.w.numpy().any()


@pytest.mark.parametrize(
    ("name", "broken"),
    [
        ("numpy_ops.sparse_matmul", lambda a, b: a @ b if a.all() else 0 * a @ b),
        ("numpy_ops.PASS_THROUGH", numpy_ops.PASS_THROUGH | {"Tanh"}),
        ("numpy_graph.Program._broadcast", lambda _, sources: sources[::-1]),
        ("numpy_graph.max", lambda changes, default: min(changes, default=default)),
    ],
    ids=["sparse matmul", "passing through", "broadcasting", "folding"],
)
def test_the_check_covers_the_rewrites(name, broken, monkeypatch):
    weights = tf.Variable(tf.ones([600, 60]))
    trace = Trace.of(lambda x, _: 1 - tf.tanh(x @ weights), Array([1, 600], np.float32))
    assert Inference(trace, np.random.default_rng(0)).on_numpy
    monkeypatch.setattr(f"berus.agents.runtime.{name}", broken, raising=False)
    assert dataclasses.replace(trace).translation.startswith("a difference")


def test_nothing_outlives_an_inference():
    def references():
        layer = snt.Linear(3)
        inference = inference_of(lambda x, _: layer(x))
        trace = inference.trace
        return list(map(weakref.ref, (trace, trace.translation, trace.function.graph, layer.w)))

    kept = references()
    gc.collect()
    assert [reference() for reference in kept] == [None] * 4


@pytest.mark.parametrize("last", [tf.identity, tf.sort])
def test_noise_comes_from_the_given_generator_on_either_route(last):
    inference = inference_of(lambda _, noise: [last(noise.uniform([1])), noise.normal([2])], 5)
    rng = np.random.default_rng(5)
    for _ in range(2):
        uniform, normal = inference([np.zeros((2, 6), np.float32)])
        np.testing.assert_array_equal(uniform, rng.random(1, np.float32))
        np.testing.assert_array_equal(normal, rng.standard_normal(2, np.float32))


@pytest.mark.parametrize("set_numbers", [0, 1, 5, 600])
def test_a_long_row_skips_its_zeros(set_numbers):
    rng = np.random.default_rng(0)
    flat, stacked = (tf.Variable(rng.normal(size=(600, 60)), dtype="float32") for _ in range(2))

    def layers(x):
        return x @ flat, x[None] @ tf.stack([stacked, -stacked])

    inference = Inference(Trace.of(lambda x, _: layers(x), Array([1, 600], np.float32)), rng)
    x = np.zeros((1, 600), np.float32)
    x[0, rng.permutation(600)[:set_numbers]] = rng.normal(size=set_numbers)
    expected = layers(tf.constant(x))
    for weights in flat, stacked:
        weights.assign(np.where(x.T == 0, np.nan, weights))  # Reading these would show.
    inference.refresh({})
    for ours, theirs in zip(inference([x]), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
