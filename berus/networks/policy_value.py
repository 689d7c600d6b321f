"""The network of an actor-critic agent."""

from collections.abc import Sequence
from typing import Any, Literal

import sonnet as snt
import tensorflow as tf

from berus.networks.action_heads import action_head
from berus.networks.encoder import ObservationEncoder
from berus.types import NestedSpec, NestedTensor

Activation = Literal["relu", "tanh"]


def make_torso(
    spec: NestedSpec, hidden_sizes: Sequence[int], activation: Activation = "relu"
) -> snt.Module:
    """An encoder and an MLP, from a batch of observations to [B, features]."""
    mlp = snt.nets.MLP(
        hidden_sizes,
        w_init=snt.initializers.Orthogonal(2**0.5),
        activation=getattr(tf.nn, activation),
        activate_final=True,
    )
    return snt.Sequential([ObservationEncoder(spec), mlp])


class PolicyValueNetwork(snt.Module):
    """A torso, optionally an LSTM beside a skip connection, a policy, and `value_count` values.

    With a `value_torso`, the values share nothing with the policy but the LSTM's output.
    """

    def __init__(
        self,
        action_spec: Any,
        torso: snt.Module,
        *,
        value_torso: snt.Module | None = None,
        lstm_size: int = 0,
        value_count: int = 1,
    ) -> None:
        super().__init__()
        self.torso, self._value_torso = torso, value_torso
        self.core = snt.LSTM(lstm_size) if lstm_size else None
        self.policy = action_head(action_spec)
        self._values = snt.Linear(value_count)

    def initial_state(self) -> NestedTensor:
        return () if self.core is None else self.core.initial_state(1)

    def step(self, observation: NestedTensor, state: NestedTensor) -> tuple[tf.Tensor, Any]:
        """The features of a batch, and the next state."""
        embedding = self.torso(observation)
        if self.core is None:
            return embedding, state
        memory, state = self.core(embedding, state)
        return self.join(embedding, memory), state

    def join(self, embedding: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
        return tf.concat([embedding, memory], axis=-1)

    def values(self, observation: NestedTensor, features: tf.Tensor) -> tf.Tensor:
        """[B, value_count]"""
        if self._value_torso is None:
            return self._values(features)
        own = self._value_torso(observation)
        if self.core is not None:
            own = self.join(own, features[:, -self.core.hidden_to_hidden.shape[0] :])
        return self._values(own)

    def __call__(self, observation: NestedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The policy's parameters and the values for one first observation."""
        features, _ = self.step(observation, self.initial_state())
        return self.policy(features), self.values(observation, features)
