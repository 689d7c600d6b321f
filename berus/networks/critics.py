"""Networks that value a continuous action."""

from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from berus.networks.encoder import ObservationEncoder
from berus.networks.ensemble import StackedMLP
from berus.types import NestedSpec, NestedTensor


class Critics(snt.Module):
    """From observations and flat actions, [B, D], to `count` independent values, [count, B]."""

    def __init__(self, spec: NestedSpec, count: int, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        self._encoder = ObservationEncoder(spec)
        self._heads = StackedMLP(count, [*hidden_sizes, 1])

    def __call__(self, observation: NestedTensor, action: tf.Tensor) -> tf.Tensor:
        return self._heads(tf.concat([self._encoder(observation), action], axis=1))[..., 0]
