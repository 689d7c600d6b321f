"""The Q-learner's network: one torso, and a head each for values, rewards and novelty."""

from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from berus.agents.definition import Tensor
from berus.networks import ObservationEncoder, PopArtHead, normalized_relu

from .inputs import InputReader, Inputs
from .layers import GatedLinear

__all__ = ["Network"]

_STATISTICS_DECAY = 0.99
_FIRST_WEIGHTS = 0.07
"""Their deviation. The layer is normalised, so the smaller they start, the sooner they change."""
_MEMORY_GAIN, _FOURIER_GAIN, _RANK_GAIN, _PIXEL_GAIN = 0.04, 0.2, 4.0, 0.2
_HEAD_WIDTH = 64
"""Features are scaled to move a head as much as this many would. With more noise in the values, the
maximum over many actions feeds on it."""


class Network(snt.Module):
    """An MLP with RMS normalisation, behind convolutions for any images. The heads read all layers.

    A small image's convolutions are pooled over all places. Where things are comes from its
    thumbnail, through gates, since an ungated layer would learn each place apart.

    Attributes:
        values: The head for the Q-values of the task's rewards.
        rewards: The head that predicts each action's reward.
        novelty: The head for the explorer's Q-values.
    """

    def __init__(
        self,
        reader: InputReader,
        memory_size: int,
        num_actions: int,
        sizes: Sequence[int],
        *,
        pooled: bool,
    ) -> None:
        """With a `memory_size` of 0, it ignores the memory."""
        super().__init__()
        first, *others = sizes
        shape = [reader.vector_size, first]
        self._weights = tf.Variable(tf.random.normal(shape, 0, _FIRST_WEIGHTS), name="w")
        self._bias = tf.Variable(tf.random.normal([1, first], 0, 0.6 * _FIRST_WEIGHTS), name="b")
        self._images, self._gated = None, {}
        if reader.image_specs:
            encoder = ObservationEncoder(reader.image_specs, pooled=pooled, scale_free=True)
            self._images = snt.Sequential([encoder, snt.Linear(first, with_bias=False)])
            pixels = reader.summary_size - reader.vector_size
            self._gated["thumbnails"] = GatedLinear(pixels, first, _PIXEL_GAIN, penalty=1.0)
        if memory_size:
            self._gated["memory"] = GatedLinear(memory_size, first, _MEMORY_GAIN, penalty=2.0)
        if reader.detail_size:
            gain = _RANK_GAIN if reader.has_ranks else _FOURIER_GAIN
            self._gated["detail"] = GatedLinear(reader.detail_size, first, gain, penalty=1.0)
        self._layers = [snt.Linear(size) for size in others]
        head = sum(sizes), num_actions, _STATISTICS_DECAY
        self.values = PopArtHead(*head, min_relative_scale=0.01)
        self.rewards = PopArtHead(*head, min_relative_scale=1.0)
        self.novelty = PopArtHead(*head, min_relative_scale=0.01)

    def __call__(self, inputs: Inputs, memory: Tensor, inverse_length: Tensor) -> Tensor:
        """The features that the heads read, [B, F]. The memory has been standardised."""
        total = inputs.vector @ self._weights
        optional = {"memory": memory, "detail": inputs.detail, "thumbnails": inputs.thumbnails}
        for name, layer in self._gated.items():
            total += layer(optional[name])
        total = total * inverse_length + self._bias
        if self._images is not None:
            total += self._images(inputs.images)
        hidden = [normalized_relu(total)]
        for linear in self._layers:
            hidden.append(normalized_relu(linear(hidden[-1])))
        features = tf.concat(hidden, axis=1)
        return features * (_HEAD_WIDTH / features.shape[1])

    def decay(self, learning_rate: Tensor) -> None:
        """Call it after each step of the optimiser."""
        for layer in self._gated.values():
            layer.decay(learning_rate)
