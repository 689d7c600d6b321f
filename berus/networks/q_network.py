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
    action's value is the state value plus its advantage over the mean. With `quantiles`, it gives
    that many numbers for each action, [quantiles, B, A].
    """

    def __init__(
        self,
        spec: EnvironmentSpec,
        hidden_sizes: Sequence[int],
        *,
        dueling: bool = False,
        quantiles: int = 0,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self._dueling, self._quantiles = dueling, quantiles
        self._encoder = ObservationEncoder(spec.observations)
        outputs = (spec.actions.num_values + dueling) * max(quantiles, 1)
        self._mlp = snt.nets.MLP([*hidden_sizes, outputs])

    def __call__(self, observation: NestedTensor) -> tf.Tensor:
        outputs = self._mlp(self._encoder(observation))
        if self._quantiles:
            shape = [-1, self._quantiles, outputs.shape[1] // self._quantiles]
            outputs = tf.transpose(tf.reshape(outputs, shape), [1, 0, 2])
        return dueling_values(outputs) if self._dueling else outputs


def dueling_values(outputs: tf.Tensor) -> tf.Tensor:
    """From a state value and advantages, [..., 1 + A], to action values, [..., A]."""
    value, advantages = outputs[..., :1], outputs[..., 1:]
    return value + advantages - tf.reduce_mean(advantages, axis=-1, keepdims=True)
