"""Networks that value each discrete action."""

from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from berus.networks.encoder import ObservationEncoder
from berus.specs import EnvironmentSpec
from berus.types import NestedTensor


class QNetwork(snt.Module):
    """An encoder and an MLP, from observations to [B, A].

    With `dueling` (Wang et al. 2016), the last layer gives a state value and advantages, and each
    action's value is the state value plus its advantage over the mean.
    """

    def __init__(
        self,
        spec: EnvironmentSpec,
        hidden_sizes: Sequence[int],
        *,
        dueling: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self._dueling = dueling
        self._encoder = ObservationEncoder(spec.observations)
        self._mlp = snt.nets.MLP([*hidden_sizes, spec.actions.num_values + dueling])

    def __call__(self, observation: NestedTensor) -> tf.Tensor:
        outputs = self._mlp(self._encoder(observation))
        return dueling_values(outputs) if self._dueling else outputs


class RecurrentQNetwork(snt.Module):
    """A torso, an LSTM and a dueling head, with a skip connection around the LSTM.

    A `context`, [B, C], such as the previous action and reward, is joined to the torso's output.
    Calling the module makes one step. To unroll it, use `features`, `core` and `values` apart.
    """

    def __init__(self, torso: snt.Module, lstm_size: int, num_actions: int) -> None:
        super().__init__()
        self.core = snt.LSTM(lstm_size)
        self._torso = torso
        self._head = snt.nets.MLP([lstm_size, 1 + num_actions])

    def __call__(
        self, observation: NestedTensor, context: tf.Tensor, state: snt.LSTMState
    ) -> tuple[tf.Tensor, snt.LSTMState]:
        features = self.features(observation, context)
        memory, state = self.core(features, state)
        return self.values(features, memory), state

    def features(self, observation: NestedTensor, context: tf.Tensor) -> tf.Tensor:
        """The input of the LSTM, [B, F]."""
        return tf.concat([self._torso(observation), context], axis=-1)

    def values(self, features: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
        """Action values, [B, A], from the LSTM's input and its output, `memory`."""
        return dueling_values(self._head(tf.concat([features, memory], axis=-1)))


def dueling_values(outputs: tf.Tensor) -> tf.Tensor:
    """From a state value and advantages, [..., 1 + A], to action values, [..., A]."""
    value, advantages = outputs[..., :1], outputs[..., 1:]
    return value + advantages - tf.reduce_mean(advantages, axis=-1, keepdims=True)
