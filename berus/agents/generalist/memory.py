"""A memory of the episode that is not trained, so a stored copy of it never goes out of date."""

import numpy as np
import sonnet as snt
import tensorflow as tf

from berus.agents.definition import Tensor

__all__ = ["Reservoir"]

_MOST_INPUTS, _PROJECTED_INPUTS = 64, 32
_MOST_ACTIONS = 16
_MOST_DELAYS = 16
_PRODUCTS = 24
_DECAYS = (0.8, 0.995)
_TINY = 1e-20


class Reservoir(snt.Module):
    """The latest steps in order, and sums over all steps that fade at a quick and a slow rate.

    A step is its observation, its action and its reward, each squashed to [-1, 1]. More than 64
    inputs or 16 actions are first projected at random. The sums also hold sines of random mixtures
    of the step, from which a linear layer can read products, such as what each action has paid.

    Args:
        inputs: The size of an observation.
        num_actions: The number of actions, or the size of the vector that stands for one.
        window: How many numbers the latest steps may take. It keeps from 1 to 16 steps.

    Attributes:
        size: The width of the memory.
        seen_size: The width of what `seen` gives.
        choice_size: The width of what `choice` gives.
        is_long_term: 1 for each number of the memory that is a reward or a sum, and otherwise 0.
        largest_reward: The largest absolute reward so far.
    """

    def __init__(self, inputs: int, num_actions: int, window: int) -> None:
        super().__init__()
        self._projection = None
        if inputs > _MOST_INPUTS:
            self._projection = _fixed(tf.random.normal([inputs, _PROJECTED_INPUTS]))
            inputs = _PROJECTED_INPUTS
        codes = tf.eye(num_actions)
        if num_actions > _MOST_ACTIONS:
            codes = tf.random.normal([num_actions, _MOST_ACTIONS], 0, _MOST_ACTIONS**-0.5)
        self._action_codes = _fixed(codes)
        self.seen_size, self.choice_size = inputs, inputs + codes.shape[1]
        self._step_size = step = self.choice_size + 1
        self._window = step * min(max(window // step, 1), _MOST_DELAYS)
        self._mixtures = _fixed(tf.random.normal([step, _PRODUCTS], 0, 2.0))
        self._decays = np.repeat(np.array(_DECAYS, np.float32), step + _PRODUCTS)
        self.size = self._window + len(self._decays)
        is_reward = np.arange(self.size) % step == step - 1
        self.is_long_term = (is_reward | (np.arange(self.size) >= self._window)).astype(np.float32)
        self.largest_reward = _fixed(0.0)

    def __call__(self, memory: Tensor, choice: Tensor, reward: Tensor) -> Tensor:
        """The memory, [B, size], after a `choice` has been paid `reward`, [B]."""
        step = self._step(choice, reward)
        terms = tf.concat([step, tf.sin(step @ self._mixtures)] * len(_DECAYS), axis=1)
        sums = self._decays * memory[:, self._window :] + terms
        return tf.concat([step, memory[:, : self._window - self._step_size], sums], axis=1)

    def at_end(self, memory: Tensor, choice: Tensor, reward: Tensor) -> Tensor:
        """As a call, but the sums stay as they are. It is for an episode's final observation.

        The sums tell the time, and no value is ever trained at the time at which episodes are cut.
        Bootstrapping from that time would feed the network's own extrapolation back into it.
        """
        earlier = memory[:, : self._window - self._step_size]
        return tf.concat([self._step(choice, reward), earlier, memory[:, self._window :]], axis=1)

    def choice(self, inputs: Tensor, inverse_length: Tensor, action: Tensor) -> Tensor:
        """What is known of a step before its reward, from whitened `inputs` and the `action`."""
        codes = tf.gather(self._action_codes, tf.cast(action, tf.int32))
        return tf.concat([self.seen(inputs, inverse_length), codes], axis=1)

    def seen(self, inputs: Tensor, inverse_length: Tensor) -> Tensor:
        """The part of a `choice` that stands for the observation."""
        if self._projection is not None:
            inputs = inputs @ (self._projection * inverse_length)
        return tf.tanh(0.3 * inputs)

    def with_action(self, seen: Tensor, vector: Tensor) -> Tensor:
        """A `choice` whose action is a vector."""
        return tf.concat([seen, vector @ self._action_codes], axis=1)

    def update(self, rewards: Tensor) -> None:
        """Raises `largest_reward` to cover a batch of rewards."""
        self.largest_reward.assign(tf.maximum(self.largest_reward, tf.reduce_max(tf.abs(rewards))))

    def _step(self, choice: Tensor, reward: Tensor) -> Tensor:
        scale = tf.sign(self.largest_reward) / tf.maximum(self.largest_reward, _TINY)
        return tf.concat([choice, tf.tanh(reward[:, None] * scale)], axis=1)


def _fixed(value: Tensor) -> tf.Variable:
    return tf.Variable(value, trainable=False)
