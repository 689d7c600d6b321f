"""The NumPy route against TensorFlow, on inputs other than those that it checks itself on."""

import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf
import tree

from berus.agents import _numpy_ops
from berus.agents._inference import Inference
from berus.agents._trace import Trace
from berus.specs import Array


def recurrent(core):
    return lambda x: core(-x, core(x, core.initial_state(x.shape[0]))[1])


def image(x):
    return tf.reshape(tf.tile(x, [1, 21]), [-1, 9, 7, 2])


FUNCTIONS = {
    "mlp": lambda: snt.nets.MLP([7, 3]),
    "lstm": lambda: recurrent(snt.LSTM(4)),
    "gru": lambda: recurrent(snt.GRU(4)),
    "layer_norm": lambda: snt.LayerNorm(-1, True, True),
    "valid_conv": lambda: snt.Sequential([image, snt.Conv2D(3, (3, 2), (2, 1), padding="VALID")]),
    "same_conv": lambda: snt.Sequential([image, snt.Conv2D(3, 4, 2), snt.Flatten()]),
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


def inference_of(function, seed=0):
    trace = Trace.of(function, Array([2, 6], np.float32))
    return Inference(trace, np.random.default_rng(seed))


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
    ],
)
def test_anything_else_falls_back_to_tensorflow(function):
    inference = inference_of(lambda x, _: function(x))
    x = np.float32([[-3, 1, 2, 0, 0, 9], [5, 4, 3, 2, 1, 0]])
    assert not inference.on_numpy
    np.testing.assert_array_equal(inference([x])[0], function(tf.constant(x)))


def test_a_side_effect_is_not_lost():
    calls = tf.Variable(0)
    inference = inference_of(lambda x, _: (calls.assign_add(1), x)[1])
    before = calls.numpy()
    inference([np.zeros((2, 6), np.float32)])
    assert calls.numpy() == before + 1


def test_a_wrong_numpy_op_is_caught(monkeypatch):
    monkeypatch.setitem(_numpy_ops._PLAIN, "Tanh", np.sin)
    assert not inference_of(lambda x, _: tf.tanh(x)).on_numpy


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
