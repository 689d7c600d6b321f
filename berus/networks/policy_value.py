"""The network of an actor-critic agent."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import sonnet as snt
import tensorflow as tf

from berus.losses.policy import Distribution
from berus.networks.action_heads import action_head
from berus.networks.encoder import ObservationEncoder
from berus.types import NestedSpec, NestedTensor

Activation = Literal["relu", "tanh"]
"""The activation functions that `make_torso` offers."""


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


class PolicyValueOutputs(NamedTuple):
    """What a `PolicyValueNetwork` gives along T steps of N environments."""

    policy: Distribution
    """The action distribution of each step, [T, N]."""
    values: tf.Tensor
    """[T, N, value_count]"""
    features: tf.Tensor
    """[T, N, F]: the input of the policy head."""
    states: NestedTensor
    """The LSTM's state after each step, or () without an LSTM."""


class PolicyValueNetwork(snt.Module):
    """A torso, optionally an LSTM with a skip connection around it, and policy and value heads.

    Args:
        action_spec: It decides the kind of policy: see `action_head`.
        torso: A module from a batch of observations to [B, F].
        value_torso: With this, the values share nothing with the policy but the LSTM's output.
        lstm_size: Units of the LSTM, or 0 for none.
        value_count: The number of value heads.

    Attributes:
        torso: As given.
        core: The LSTM, or None.
        policy: The `ActionHead`, which takes the features that `step` gives.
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
        """The LSTM's state at an episode's start, for a batch of one; () without an LSTM."""
        return () if self.core is None else self.core.initial_state(1)

    def step(self, observation: NestedTensor, state: NestedTensor) -> tuple[tf.Tensor, Any]:
        """The features, [B, F], of a batch of observations, and the next state."""
        embedding = self.torso(observation)
        if self.core is None:
            return embedding, state
        memory, state = self.core(embedding, state)
        return self.join(embedding, memory), state

    def join(self, embedding: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
        """The skip connection: the torso's output beside the LSTM's."""
        return tf.concat([embedding, memory], axis=-1)

    def values(self, observation: NestedTensor, features: tf.Tensor) -> tf.Tensor:
        """The values, [B, value_count], of observations whose `features` `step` gave."""
        if self._value_torso is None:
            return self._values(features)
        inputs = self._value_torso(observation)
        if self.core is not None:
            lstm_size = self.core.hidden_to_hidden.shape[0]
            inputs = self.join(inputs, features[:, -lstm_size:])
        return self._values(inputs)

    def __call__(self, observation: NestedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The policy's parameters and the values for one first observation."""
        features, _ = self.step(observation, self.initial_state())
        return self.policy(features), self.values(observation, features)
