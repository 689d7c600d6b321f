"""The rewritten convolutions give what TensorFlow's own do."""

import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import berus
from berus.agents import make_agent
from berus.agents.runtime import convolutions


def value_and_gradients(image, kernel, **options):
    with tf.GradientTape() as tape:
        tape.watch([image, kernel])
        output = tf.identity(tf.nn.conv2d(image, kernel, **options))
        loss = tf.reduce_sum(tf.sin(output))
    return [output, *map(tf.identity, tape.gradient(loss, [image, kernel]))]


def live_ops(tensors):
    found, waiting = set(), [tensor.op for tensor in tensors]
    while waiting:
        if (op := waiting.pop()) not in found:
            found.add(op)
            waiting += [tensor.op for tensor in op.inputs]
    return found


@pytest.mark.parametrize(
    ("size", "window", "strides", "padding"),
    [
        ((84, 84), (8, 8), (4, 4), "VALID"),
        ((23, 19), (4, 4), (2, 2), "VALID"),
        ((9, 7), (3, 2), (1, 1), "VALID"),
        ((9, 8), (3, 3), (2, 2), "SAME"),
        ((10, 11), (4, 6), (2, 3), "SAME"),
        ((7, 7), (1, 2), (3, 3), "VALID"),
        ((5, 5), (7, 7), (1, 1), "SAME"),
        ((8, 9), (2, 3), (2, 1), [(0, 0), (1, 0), (2, 1), (0, 0)]),
    ],
)
def test_values_and_gradients_stay_the_same(size, window, strides, padding):
    rng = np.random.default_rng(0)
    image = tf.constant(rng.normal(size=(2, *size, 3)), tf.float32)
    kernel = tf.constant(rng.normal(size=(*window, 3, 5)) / 8, tf.float32)

    @tf.function(autograph=False)
    def rewired(image, kernel):
        results = value_and_gradients(image, kernel, strides=strides, padding=padding)
        convolutions.rewire(image.graph.get_operations())
        assert not [op for op in live_ops(results) if op.type.startswith("Conv2DBackprop")]
        return results

    expected = value_and_gradients(image, kernel, strides=strides, padding=padding)
    for got, wanted in zip(rewired(image, kernel), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-4)


def test_the_learner_has_only_plain_convolutions_of_stride_1():
    pixels = berus.specs.BoundedArray((36, 36, 4), np.uint8, 0, 255)
    spec = berus.make_environment_spec(berus.environments.load("gym:CartPole-v1"))
    agent = make_agent("dqn", spec._replace(observations=pixels))
    frames, ones = tf.zeros([2, 36, 36, 4], tf.uint8), tf.ones([2])

    @tf.function(autograph=False)
    def gradients():
        batch = berus.types.Transition(frames, tf.zeros([2], tf.int32), ones, ones, frames)
        return agent._learner.gradients(agent._learner.objectives[0], batch, None)[0]

    ops = [op for op in live_ops(gradients.get_concrete_function().outputs) if "Conv" in op.type]
    # Three layers in two networks, three kernels' gradients and two images'.
    assert [(op.type, op.get_attr("strides")) for op in ops] == [("Conv2D", [1] * 4)] * 11


def test_the_gradient_of_an_embedding_stays_dense():
    class Embedded(berus.agents.DQN):
        def make_network(self):
            return snt.Embed(16, 4)

    agent = make_agent(
        Embedded, berus.make_environment_spec(berus.environments.load("gym:FrozenLake-v1"))
    )
    cells, ones = tf.constant([3, 5]), tf.ones([2])
    batch = berus.types.Transition(cells, tf.zeros([2], tf.int32), ones, ones, cells)
    [gradient], _ = agent._learner.gradients(agent._learner.objectives[0], batch, None)
    assert np.flatnonzero(gradient.numpy().any(axis=1)).tolist() == [3, 5]
