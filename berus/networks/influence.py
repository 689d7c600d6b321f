"""Networks that measure how much an action says about what follows it."""

from collections.abc import Sequence
from typing import Any

import sonnet as snt
import tensorflow as tf

from berus.losses.policy import Gaussian
from berus.losses.value import select

_LEAST_DEVIATION = 0.05


class InfluenceNetwork(snt.Module):
    """A forward model and a statistics network T(s, a, s'), on states that are vectors."""

    def __init__(
        self, state_size: int, actions: int, hidden_sizes: Sequence[int], predicts_change: bool
    ) -> None:
        super().__init__()
        self._shape, self._predicts_change = (actions, state_size), predicts_change
        self.model = snt.nets.MLP([*hidden_sizes, 2 * actions * state_size])
        self.statistics = snt.nets.MLP([*hidden_sizes, actions])

    def successors(self, state: tf.Tensor) -> Gaussian:
        """The next state under each action. A sample is [B, A, F]."""
        mean, spread = tf.unstack(tf.reshape(self.model(state), [-1, 2, *self._shape]), axis=1)
        mean = state[:, None] + mean if self._predicts_change else mean
        return Gaussian(mean, tf.math.log(_LEAST_DEVIATION + tf.nn.softplus(spread)))

    def surprise(self, state: tf.Tensor, action: tf.Tensor, next_state: tf.Tensor) -> tf.Tensor:
        """The model's loss on each real step, [B]."""
        return -select(self.successors(state).log_prob(next_state[:, None]), action)

    def __call__(
        self, state: tf.Tensor, action: tf.Tensor, noise: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """T for `action` with its own next state, [B], and with that of each action, [B, A]."""
        # Both sides are samples of the model. Were one real, or a mean, T would learn to tell that
        # from a sample, and find information where there is none.
        samples = tf.stop_gradient(self.successors(state).sample(noise))
        pairs = tf.concat([tf.broadcast_to(state[:, None], samples.shape), samples], axis=2)
        scores = self.statistics(tf.reshape(pairs, [-1, pairs.shape[2]]))
        marginal = select(tf.reshape(scores, [*samples.shape[:2], -1]), action[:, None])
        return select(marginal, action), marginal
