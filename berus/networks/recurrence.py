"""Memory: an LSTM run along a rollout, and a decaying sum that needs no backpropagation."""

import sonnet as snt
import tensorflow as tf


def unroll(
    core: snt.LSTM, inputs: tf.Tensor, first: tf.Tensor, state: snt.LSTMState
) -> snt.LSTMState:
    """The state after each row of `inputs`, [T, N, F]. Its field `hidden` is the output.

    `state` is the one before the first row. Where `first`, [T, N], is True, an episode starts, and
    the state is reset to zeros, as an actor's is.
    """
    # Calling the core in the loop is several times slower: its gradient would keep a copy of the
    # weights for every row, and the inputs would be multiplied one row at a time.
    recurrent = tf.convert_to_tensor(core.hidden_to_hidden)
    projected = tf.tensordot(inputs, core.input_to_hidden, 1) + core.b  # [T, N, 4 * H]

    def step(before: snt.LSTMState, row: tuple[tf.Tensor, tf.Tensor]) -> snt.LSTMState:
        projected_t, first_t = row
        hidden, cell = (tf.where(first_t[:, None], 0.0, x) for x in before)
        gates = projected_t + hidden @ recurrent
        input_gate, forget_gate, candidate, output_gate = tf.split(gates, 4, axis=1)
        cell = tf.sigmoid(forget_gate) * cell + tf.sigmoid(input_gate) * tf.tanh(candidate)
        return snt.LSTMState(tf.sigmoid(output_gate) * tf.tanh(cell), cell)

    return tf.scan(step, (projected, first), snt.LSTMState(*state))


class FadingMemory(snt.Module):
    """Exponentially decaying sums of past inputs. Nothing in it is trained.

    Args:
        inputs: The size of an input.
        max_size: A larger input is reduced to this size by a fixed random projection.
        decay: The sums are multiplied by this at each step.
    """

    def __init__(self, inputs: int, max_size: int, decay: float) -> None:
        super().__init__()
        self.size, self._decay = min(inputs, max_size), decay
        self._projection = None
        if inputs > max_size:
            values = tf.random.normal([inputs, max_size])
            self._projection = tf.Variable(values, trainable=False, name="projection")

    def __call__(self, memory: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        """From [B, size] and [B, inputs], the memory one step later."""
        if self._projection is not None:
            inputs = inputs @ self._projection
        return self._decay * memory + inputs
