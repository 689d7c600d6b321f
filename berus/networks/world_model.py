"""Learned models of an environment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sonnet as snt
import tensorflow as tf

from berus.networks.building import untracked
from berus.networks.encoder import flat_floats, flat_size, from_flat
from berus.networks.policy_value import make_torso
from berus.specs import EnvironmentSpec
from berus.types import NestedSpec, NestedTensor, Transition


class Prediction(NamedTuple):
    """What a model expects of one step. Every leaf is [B, ...]."""

    latent: Any
    """The model's state after the step."""
    observation: NestedTensor
    reward: tf.Tensor
    termination: tf.Tensor
    """The probability that the episode has terminated."""


class LatentModel(snt.Module):
    """Encodes an observation as a latent state, which a GRU advances with each action.

    A decoder predicts the observation, the reward and termination from each new latent state.
    """

    def __init__(self, spec: NestedSpec, size: int) -> None:
        super().__init__()
        self._spec = untracked(spec)
        self._encoder = make_torso(spec, [size], "tanh")
        self._core = snt.GRU(size)
        self._decoder = snt.nets.MLP([size, flat_size(spec) + 2])

    def start(self, observation: NestedTensor) -> tf.Tensor:
        """The latent states, [B, size], of a batch of observations."""
        return self._encoder(observation)

    def step(self, latent: tf.Tensor, action: tf.Tensor) -> Prediction:
        """Predicts one step. `action` is [B, features]: one-hot, or continuous in [-1, 1]."""
        latent, flat, reward, logit = self._advance(latent, action)
        return Prediction(latent, from_flat(flat, self._spec()), reward, tf.sigmoid(logit))

    def errors(
        self,
        latent: tf.Tensor,
        action: tf.Tensor,
        next_observation: NestedTensor,
        reward: tf.Tensor,
        terminated: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The next latent state, and the loss, [B], of the prediction against the real step."""
        latent, flat, predicted, logit = self._advance(latent, action)
        target = flat_floats(next_observation, self._spec())
        return latent, _model_loss(flat - target, predicted - reward, logit, terminated)

    def _advance(self, latent: tf.Tensor, action: tf.Tensor) -> tuple[Any, Any, Any, Any]:
        latent, _ = self._core(action, latent)
        outputs = self._decoder(latent)
        return latent, outputs[:, 2:], outputs[:, 0], outputs[:, 1]


class StepModel(snt.Module):
    """A one-step model for discrete actions, with no latent state.

    An MLP predicts the change in the observation, the reward and termination.
    """

    def __init__(self, spec: EnvironmentSpec, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        self._spec = untracked(spec)
        self._mlp = snt.nets.MLP([*hidden_sizes, flat_size(spec.observations) + 2])

    def __call__(self, observation: NestedTensor, action: tf.Tensor) -> Prediction:
        """Predicts one step for a batch of observations and actions."""
        flat, reward, logit = self._advance(observation, action)
        return Prediction((), from_flat(flat, self._spec().observations), reward, tf.sigmoid(logit))

    def errors(self, step: Transition) -> tf.Tensor:
        """The loss, [B], of the predictions against a batch of real transitions."""
        flat, reward, logit = self._advance(step.observation, step.action)
        target = flat_floats(step.next_observation, self._spec().observations)
        return _model_loss(flat - target, reward - step.reward, logit, 1 - step.discount)

    def _advance(self, observation: NestedTensor, action: tf.Tensor) -> tuple[Any, Any, Any]:
        flat = flat_floats(observation, self._spec().observations)
        chosen = tf.one_hot(tf.cast(action, tf.int32), self._spec().actions.num_values)
        outputs = self._mlp(tf.concat([flat, chosen], axis=1))
        return flat + outputs[:, 2:], outputs[:, 0], outputs[:, 1]


def _model_loss(
    observation_error: tf.Tensor, reward_error: tf.Tensor, logit: tf.Tensor, terminated: tf.Tensor
) -> tf.Tensor:
    """Half the squared errors, plus the cross-entropy of termination."""
    squared = tf.reduce_sum(tf.square(observation_error), axis=1) + tf.square(reward_error)
    ended = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(terminated, tf.float32), logit)
    return 0.5 * squared + ended
