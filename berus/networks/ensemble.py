"""Ensembles of networks of one shape, whose layers run as batched matrix products."""

import itertools
from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from berus.networks.encoder import ObservationEncoder
from berus.networks.q_network import dueling_values
from berus.specs import EnvironmentSpec
from berus.types import NestedSpec, NestedTensor


class StackedMLP(snt.Module):
    """`count` independent MLPs on one input, from [B, F] to [count, B, sizes[-1]]."""

    def __init__(self, count: int, sizes: Sequence[int], name: str | None = None) -> None:
        super().__init__(name=name)
        self._count, self._sizes = count, tuple(sizes)

    @snt.once  # type: ignore[untyped-decorator]
    def _initialize(self, width: int) -> None:
        self.weights, self.biases = [], []
        for inputs, outputs in itertools.pairwise((width, *self._sizes)):
            values = tf.random.truncated_normal([self._count, inputs, outputs], 0, inputs**-0.5)
            self.weights.append(tf.Variable(values, name="w"))
            self.biases.append(tf.Variable(tf.zeros([self._count, 1, outputs]), name="b"))

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        self._initialize(inputs.shape[-1])
        x = tf.matmul(tf.expand_dims(inputs, 0), self.weights[0]) + self.biases[0]
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            x = tf.matmul(tf.nn.relu(x), weight) + bias
        return x


class QEnsemble(snt.Module):
    """`count` Q-networks, from observations to [count, B, A]. They share only convolutions."""

    def __init__(
        self, spec: EnvironmentSpec, count: int, hidden_sizes: Sequence[int], dueling: bool = False
    ) -> None:
        super().__init__()
        self._dueling = dueling
        self._encoder = ObservationEncoder(spec.observations)
        self._heads = StackedMLP(count, [*hidden_sizes, spec.actions.num_values + dueling])

    def __call__(self, observation: NestedTensor) -> tf.Tensor:
        outputs = self._heads(self._encoder(observation))
        return dueling_values(outputs) if self._dueling else outputs


class Critics(snt.Module):
    """From observations and flat actions, [B, D], to `count` independent values, [count, B].

    Several actions for each observation, [N, B, D], give [count, N, B]. With `atoms`, each value is
    that many numbers along a last axis.
    """

    def __init__(
        self, spec: NestedSpec, count: int, hidden_sizes: Sequence[int], atoms: int | None = None
    ) -> None:
        super().__init__()
        self._atoms = atoms
        self._encoder = ObservationEncoder(spec)
        self._heads = StackedMLP(count, [*hidden_sizes, atoms or 1])

    def __call__(self, observation: NestedTensor, action: tf.Tensor) -> tf.Tensor:
        features = self._encoder(observation)
        if len(action.shape) == 2:
            outputs = self._heads(tf.concat([features, action], axis=1))
        else:
            samples, rows, size = action.shape
            inputs = tf.tile(features, [samples, 1]), tf.reshape(action, [-1, size])
            outputs = self._heads(tf.concat(inputs, axis=1))
            outputs = tf.reshape(outputs, [-1, samples, rows, outputs.shape[-1]])
        return outputs if self._atoms else outputs[..., 0]
