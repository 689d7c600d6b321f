"""Networks that estimate the mutual information between an action and the next state."""

from collections.abc import Sequence
from typing import Any

import sonnet as snt
import tensorflow as tf

from berus.losses.policy import Gaussian
from berus.losses.value import select

_MIN_STD = 0.05
"""Of the forward model. Effects of an action smaller than this carry little information."""


class InfluenceNetwork(snt.Module):
    """A Gaussian forward model, and a statistics network T(s, a, s') as in MINE.

    States are vectors, [B, F]. With `predicts_change`, the model's output is added to the state.
    """

    def __init__(
        self, state_size: int, actions: int, hidden_sizes: Sequence[int], predicts_change: bool
    ) -> None:
        super().__init__()
        self._shape, self._predicts_change = (actions, state_size), predicts_change
        self.model = snt.nets.MLP([*hidden_sizes, 2 * actions * state_size])
        self.statistics = snt.nets.MLP([*hidden_sizes, actions])

    def predict(self, state: tf.Tensor) -> Gaussian:
        """The distribution of the next state under each action. A sample is [B, A, F]."""
        mean, raw_std = tf.unstack(tf.reshape(self.model(state), [-1, 2, *self._shape]), axis=1)
        mean = state[:, None] + mean if self._predicts_change else mean
        return Gaussian(mean, tf.math.log(_MIN_STD + tf.nn.softplus(raw_std)))

    def negative_log_likelihood(
        self, state: tf.Tensor, action: tf.Tensor, next_state: tf.Tensor
    ) -> tf.Tensor:
        """The model's loss on each real step, [B]."""
        return -select(self.predict(state).log_prob(next_state[:, None]), action)

    def __call__(
        self, state: tf.Tensor, action: tf.Tensor, noise: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """T(s, a, s') on samples of the joint distribution, [B], and of the marginals, [B, A].

        The first pairs `action` with its own next state, and the second with that of each action.
        """
        # Both use samples of the model. If one used real states or the model's mean, T would learn
        # to tell those from samples, and find information where there is none.
        samples = tf.stop_gradient(self.predict(state).sample(noise))
        pairs = tf.concat([tf.broadcast_to(state[:, None], samples.shape), samples], axis=2)
        scores = self.statistics(tf.reshape(pairs, [-1, pairs.shape[2]]))
        marginal = select(tf.reshape(scores, [*samples.shape[:2], -1]), action[:, None])
        return select(marginal, action), marginal
