"""The networks of the actor-critic: an encoder, a policy and a critic."""

import itertools
from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from berus.agents.definition import Tensor
from berus.networks import ObservationEncoder, PopArtHead, normalized_relu

from .inputs import InputReader, Inputs
from .layers import GatedLinear

__all__ = ["Critic", "Encoder", "Layers", "PolicyNetwork", "Torso"]

_SIDE_SIZE, _IMAGE_SIZE = 32, 64
_GAINS = {"memory": 0.04, "change": 0.2, "detail": 0.04, "thumbnails": 0.2}
_PENALTY = 2.0
_FIRST_BIASES = 0.3
"""Their deviation. Without them, normalising the layer would lose the length of its input."""
_HEAD_WIDTH = 64
"""Features are scaled to move a last layer about as much as this many would."""
_CODE_LENGTH = 3.0
_STATISTICS_DECAY = 0.999

Layers = list[tuple[tf.Variable, Tensor]]
"""Each matrix of weights, with the batch of inputs that it multiplies."""


class Encoder(snt.Module):
    """What the policies and the critics read. Only the exploiter's critic trains it.

    The whitened vector passes as it is. All that may be of no use, such as the memory, passes
    through gates into 32 features. So it costs little, in time and in noise, until it helps.

    Attributes:
        size: The number of features.
    """

    def __init__(self, reader: InputReader, remembered: dict[str, int], *, pooled: bool) -> None:
        """`remembered` has the widths of "memory" and "change", or is empty."""
        super().__init__()
        pixels = reader.summary_size - reader.vector_size
        widths = {**remembered, "detail": reader.detail_size, "thumbnails": pixels}
        self._gated = {
            name: GatedLinear(width, _SIDE_SIZE, _GAINS[name], _PENALTY)
            for name, width in widths.items()
            if width
        }
        self._images = None
        if reader.image_specs:
            encoder = ObservationEncoder(reader.image_specs, pooled=pooled, scale_free=True)
            self._images = snt.Sequential([encoder, snt.Linear(_IMAGE_SIZE), normalized_relu])
        self.size = reader.vector_size + _SIDE_SIZE * bool(self._gated) + _IMAGE_SIZE * bool(pixels)

    def __call__(self, inputs: Inputs, memory: Tensor, change: Tensor) -> Tensor:
        """The features, [B, size]. The memory and the change have been standardised."""
        optional = {"memory": memory, "change": change, **inputs._asdict()}
        features = [inputs.vector]
        if self._gated:
            features.append(tf.add_n([layer(optional[x]) for x, layer in self._gated.items()]))
        if self._images is not None:
            features.append(self._images(inputs.images))
        return tf.concat(features, axis=1)

    def decay(self, learning_rate: Tensor) -> None:
        """Call it after each step of the optimiser."""
        for layer in self._gated.values():
            layer.decay(learning_rate)


class Torso(snt.Module):
    """An MLP with RMS normalisation, whose weights are kept at unit length.

    The length of a normalised layer's weights changes nothing but how far a step turns them. Left
    alone it grows, and the network stops learning (Lyle et al. 2024).
    """

    def __init__(self, inputs: int, sizes: Sequence[int]) -> None:
        super().__init__()
        self._weights, self._biases = list[tf.Variable](), list[tf.Variable]()
        for shape in itertools.pairwise([inputs, *sizes]):
            deviation = 0.0 if self._biases else _FIRST_BIASES
            self._weights.append(tf.Variable(tf.nn.l2_normalize(tf.random.normal(shape), 0)))
            self._biases.append(tf.Variable(tf.random.normal([1, shape[1]], 0, deviation)))

    def __call__(self, x: Tensor) -> Tensor:
        return self.unfold(x)[0]

    def unfold(self, x: Tensor) -> tuple[Tensor, Layers]:
        """Its output, and its layers."""
        layers = []
        for weights, biases in zip(self._weights, self._biases, strict=True):
            layers.append((weights, x))
            x = normalized_relu(x @ weights + biases)
        return x * (_HEAD_WIDTH / x.shape[1]) ** 0.5, layers

    def project(self) -> None:
        """Takes the weights into each unit back to a length of 1."""
        for weights in self._weights:
            weights.assign(tf.nn.l2_normalize(weights, 0))


class PolicyNetwork(snt.Module):
    """From features to what `ActionCodec.sample` takes. It starts the same in all states."""

    def __init__(self, inputs: int, sizes: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.torso = Torso(inputs, sizes)
        self._weights = tf.Variable(tf.zeros([sizes[-1], outputs]))
        self._biases = tf.Variable(tf.zeros([1, outputs]))

    def __call__(self, features: Tensor) -> Tensor:
        return self.torso(features) @ self._weights + self._biases

    def layers(self, features: Tensor) -> Layers:
        hidden, layers = self.torso.unfold(features)
        return [*layers, (self._weights, hidden)]


class Critic(snt.Module):
    """Calling it gives what its `head` reads, from features and an action's vector.

    An MLP is slow to learn which of many choices suits which state. So the head also reads products
    of a layer on the features and a code of the choices, which are the vector's last numbers.
    """

    def __init__(self, inputs: int, actions: int, choices: int, sizes: Sequence[int]) -> None:
        super().__init__()
        self._choices, width = choices, sizes[-1]
        self.torsos = [Torso(inputs + actions, sizes)]
        if choices:
            self.torsos.append(Torso(inputs, sizes[:1]))
            self._codes = tf.Variable(tf.random.normal([choices, sizes[0]], 0, choices**-0.5))
            width += sizes[0]
        self.head = PopArtHead(width, 1, _STATISTICS_DECAY, min_relative_scale=0.01)

    def __call__(self, features: Tensor, action: Tensor) -> Tensor:
        joint = self.torsos[0](tf.concat([features, action], axis=1))
        if not self._choices:
            return joint
        codes = action[:, -self._choices :] @ (_CODE_LENGTH * self._codes)
        return tf.concat([joint, self.torsos[1](features) * codes], axis=1)

    def layers(self, features: Tensor, action: Tensor) -> Layers:
        """Those of the torso that reads both, and the head."""
        _, layers = self.torsos[0].unfold(tf.concat([features, action], axis=1))
        return [*layers, (self.head.weights, self(features, action))]
