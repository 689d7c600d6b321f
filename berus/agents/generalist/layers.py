"""A layer for inputs that may be of no use, such as a memory in a task that needs none."""

import sonnet as snt
import tensorflow as tf

from berus.agents.definition import Tensor

__all__ = ["GatedLinear"]

_GATE_SPEED = 4.0
_GATE_DRIFT = 0.08
_LOG_GATE_RANGE = (-1.0, 4.0)


class GatedLinear(snt.Module):
    """A linear layer for inputs of which most, or all, may be of no use.

    Its weights start at 0 and decay, so they are a fading sum of their gradients. Each input also
    has a learned gain. That grows where new gradients agree with old ones, and otherwise shrinks.
    So a useful input soon learns quickly, and the others add little noise.
    """

    def __init__(self, inputs: int, outputs: int, gain: float, penalty: float) -> None:
        """`gain` is that of every input at first, and `penalty` is the weight decay."""
        super().__init__()
        self._gain, self._penalty = gain, penalty
        self.weights = tf.Variable(tf.zeros([inputs, outputs]), name="w")
        self.gates = tf.Variable(tf.zeros([inputs, 1]), name="gates")

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs @ (self.weights * (self._gain * tf.exp(_GATE_SPEED * self.gates)))

    def decay(self, learning_rate: Tensor) -> None:
        """Call it after each step of the optimiser."""
        self.weights.assign(self.weights * tf.exp(-self._penalty * learning_rate))
        log_gates = _GATE_SPEED * self.gates - _GATE_DRIFT * learning_rate
        self.gates.assign(tf.clip_by_value(log_gates, *_LOG_GATE_RANGE) / _GATE_SPEED)
