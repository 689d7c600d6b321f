"""Adam in the eigenbasis of each layer's inputs, as in one-sided SOAP (Vyas et al. 2024).

A layer's inputs are strongly correlated, so plain Adam spends its steps on a few directions that
all of them share. Along the principal axes of the inputs, each direction gets a step of its own.
"""

from collections.abc import Iterable, Sequence

import sonnet as snt
import tensorflow as tf

from berus.agents.definition import Tensor

__all__ = ["EigenAdam"]

_BETAS, _EPSILON = (0.9, 0.999), 1e-8
_COVARIANCE_DECAY = 0.95
_MOST_INPUTS = 256
"""A layer with more is left to plain Adam, since a basis takes time in the cube of that."""


class _Moments(snt.Module):
    """Adam's state for one variable, with its rows in `basis` if it has one."""

    def __init__(self, variable: tf.Variable, is_rotated: bool) -> None:
        super().__init__()
        self.mean, self.square = (tf.Variable(tf.zeros(variable.shape)) for _ in range(2))
        self.is_rotated = is_rotated and variable.shape[0] <= _MOST_INPUTS
        if self.is_rotated:
            self.basis = tf.Variable(tf.eye(variable.shape[0]))
            self.covariance = tf.Variable(tf.zeros(self.basis.shape))

    def direction(self, gradient: Tensor, epsilon: Tensor) -> Tensor:
        if self.is_rotated:
            gradient = tf.matmul(self.basis, gradient, transpose_a=True)
        mean = self.mean.assign(_BETAS[0] * self.mean + (1 - _BETAS[0]) * gradient)
        square = self.square.assign(_BETAS[1] * self.square + (1 - _BETAS[1]) * gradient**2)
        direction = mean / (tf.sqrt(square) + epsilon)
        return self.basis @ direction if self.is_rotated else direction

    def rotate(self) -> None:
        _, basis = tf.linalg.eigh(self.covariance)
        turn = tf.matmul(basis, self.basis, transpose_a=True)
        self.mean.assign(turn @ self.mean)
        self.square.assign(tf.square(turn) @ self.square)
        self.basis.assign(basis)


class EigenAdam(snt.Optimizer):
    """Call `observe` every few steps, and `rotate` every few hundred. Until then it is Adam.

    Args:
        learning_rate: The step size.
        variables: All that `apply` will be given, in that order.
        matrices: Those of them that multiply a layer's inputs, as [inputs, outputs].
    """

    def __init__(
        self, learning_rate: Tensor, variables: Sequence[tf.Variable], matrices: Iterable[Tensor]
    ) -> None:
        super().__init__()
        self._learning_rate = learning_rate
        self._step = tf.Variable(0.0)
        rotated, self._ids = set(map(id, matrices)), tuple(map(id, variables))
        self._moments = [_Moments(variable, id(variable) in rotated) for variable in variables]

    def apply(self, updates: Sequence[Tensor], parameters: Sequence[tf.Variable]) -> None:
        """One step. Adam's two corrections for bias are folded into the rate and epsilon."""
        step = self._step.assign_add(1.0)
        correction = tf.sqrt(1 - _BETAS[1] ** step)
        rate = self._learning_rate * correction / (1 - _BETAS[0] ** step)
        for moments, gradient, variable in zip(self._moments, updates, parameters, strict=True):
            variable.assign_sub(rate * moments.direction(gradient, _EPSILON * correction))

    def observe(self, layers: Iterable[tuple[tf.Variable, Tensor]]) -> None:
        """For each of the matrices, takes a batch of the inputs that it multiplies."""
        for matrix, inputs in layers:
            if (moments := self._moments[self._ids.index(id(matrix))]).is_rotated:
                products = tf.matmul(inputs, inputs, transpose_a=True)
                moments.covariance.assign(_COVARIANCE_DECAY * moments.covariance + products)

    def rotate(self) -> None:
        """Moves to the principal axes of the latest inputs, and carries Adam's state over."""
        for moments in self._moments:
            if moments.is_rotated:
                moments.rotate()
