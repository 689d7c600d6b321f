"""Networks whose prediction errors or features measure how novel an observation is."""

import sonnet as snt
import tensorflow as tf

from berus.networks.action_heads import action_head
from berus.networks.building import untracked
from berus.networks.encoder import float_leaves, float_specs
from berus.networks.policy_value import make_torso
from berus.networks.statistics import RunningMoments
from berus.specs import EnvironmentSpec
from berus.types import NestedSpec, NestedTensor

_WHITENED_LIMIT = 5.0


class DistillationNetwork(snt.Module):
    """Random network distillation (Burda et al. 2019).

    `predictor` is trained to match `target`, which keeps its random weights. Their difference is
    large on observations unlike those trained on. Both read whitened, clipped observations.
    """

    def __init__(self, spec: NestedSpec, size: int) -> None:
        super().__init__()
        self._spec = untracked(spec)
        inputs = float_specs(spec)
        self._moments = [RunningMoments(leaf.shape) for leaf in inputs]
        self.target = snt.Sequential([make_torso(inputs, [size]), snt.Linear(size)])
        self.predictor = snt.Sequential([make_torso(inputs, [size, size]), snt.Linear(size)])

    def __call__(self, observation: NestedTensor) -> tf.Tensor:
        """The mean squared error, [B]. It is both the measure of novelty and the loss."""
        pairs = zip(self._moments, float_leaves(observation, self._spec()), strict=True)
        inputs = [moments.standardize(leaf, clip=_WHITENED_LIMIT) for moments, leaf in pairs]
        error = self.predictor(inputs) - tf.stop_gradient(self.target(inputs))
        return tf.reduce_mean(tf.square(error), axis=1)

    def update_moments(self, observation: NestedTensor, mask: tf.Tensor | None = None) -> None:
        """Updates the statistics that whiten. `mask` covers the observation's leading axes."""
        leaves = float_leaves(observation, self._spec())
        for moments, leaf in zip(self._moments, leaves, strict=True):
            moments.update(leaf, mask)


class InverseNetwork(snt.Module):
    """An inverse dynamics model, which predicts the action between two observations.

    Its `features` so learn to keep what the agent can control, and to ignore the rest.
    """

    def __init__(self, spec: EnvironmentSpec, size: int) -> None:
        super().__init__()
        self.features = make_torso(spec.observations, [size, size], "tanh")
        self._between = snt.nets.MLP([size], activate_final=True)
        self.inverse = action_head(spec.actions)

    def inverse_loss(self, before: tf.Tensor, sample: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
        """The negative log-probability, [B], of the action `sample` between two `features`."""
        parameters = self.inverse(self._between(tf.concat([before, after], 1)))
        return -self.inverse.distribution(parameters).log_prob(sample)


class DynamicsNetwork(InverseNetwork):
    """Adds a forward model of the features: the curiosity module of Pathak et al. (2017)."""

    def __init__(self, spec: EnvironmentSpec, size: int) -> None:
        super().__init__(spec, size)
        self._forward = snt.nets.MLP([size, size])

    def __call__(
        self, observation: NestedTensor, sample: tf.Tensor, next_observation: NestedTensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The forward and the inverse loss, [B]. Only the inverse one reaches the features."""
        before, after = self.features(observation), self.features(next_observation)
        inverse = self.inverse_loss(before, sample, after)
        inputs = tf.concat([tf.stop_gradient(before), self.inverse.encode(sample)], axis=1)
        error = self._forward(inputs) - tf.stop_gradient(after)
        return 0.5 * tf.reduce_mean(tf.square(error), axis=1), inverse
