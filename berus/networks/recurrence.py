"""Runs an LSTM along a rollout."""

import sonnet as snt
import tensorflow as tf


def unroll(
    core: snt.LSTM, inputs: tf.Tensor, first: tf.Tensor, state: snt.LSTMState
) -> snt.LSTMState:
    """The state after each row of `inputs`, [T, N, F]. Its field `hidden` is the output.

    Where `first`, [T, N], is True, the core starts anew from zeros, as an actor's does.
    """
    # Calling the core in the loop is several times slower: its gradient would keep a copy of the
    # weights for every row, and the inputs would be multiplied one row at a time.
    recurrent = tf.convert_to_tensor(core.hidden_to_hidden)
    driven = tf.tensordot(inputs, core.input_to_hidden, 1) + core.b

    def step(before: snt.LSTMState, row: tuple[tf.Tensor, tf.Tensor]) -> snt.LSTMState:
        drive, starts = row
        hidden, cell = (tf.where(starts[:, None], 0.0, x) for x in before)
        admit, keep, candidate, show = tf.split(drive + hidden @ recurrent, 4, axis=1)
        cell = tf.sigmoid(keep) * cell + tf.sigmoid(admit) * tf.tanh(candidate)
        return snt.LSTMState(tf.sigmoid(show) * tf.tanh(cell), cell)

    return tf.scan(step, (driven, first), snt.LSTMState(*state))
