"""Runs a recurrent core along a rollout."""

import sonnet as snt
import tensorflow as tf

from berus.types import NestedTensor


def unroll(
    core: snt.RNNCore, inputs: tf.Tensor, first: tf.Tensor, state: NestedTensor
) -> tuple[tf.Tensor, NestedTensor]:
    """The output and the state after each row of `inputs`, [T, N, F], starting from `state`.

    Where `first`, [T, N], is True, the core starts anew, as an actor's does.
    """
    initial = core.initial_state(inputs.shape[1])

    def step(before: NestedTensor, row: tuple[tf.Tensor, tf.Tensor]) -> NestedTensor:
        x, starts = row
        state = tf.nest.map_structure(
            lambda new, old: tf.where(starts[:, None], new, old), initial, before[1]
        )
        return core(x, state)

    output, _ = core(inputs[0], state)
    outputs, states = tf.scan(step, (inputs, first), (tf.zeros_like(output), state))
    return outputs, states
