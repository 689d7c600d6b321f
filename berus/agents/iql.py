"""Implicit Q-learning (Kostrikov et al. 2022).

Offline, the value of an action that the data lacks is a guess, so none is ever asked for. A state's
value is an upper expectile of the values of the recorded actions, and so is near that of the best.
The policy clones the data, and weights each action by how much better it is than that value.

Unlike in the paper, rewards are divided by their running size and advantages by their deviation, so
the units of the reward do not matter. The same critic serves discrete actions, which it reads as
one-hots. In shapes, B is the batch size.
"""

import dataclasses
from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.bc import BC, BCConfig
from berus.agents.definition import Loss, Objective, Tensor, Update
from berus.config import Count, Fraction, NonNegative, Positive
from berus.specs import Array, EnvironmentSpec
from berus.types import NestedTensor, Transition

__all__ = ["IQL", "IQLConfig"]

_REWARD_SIZE = 0.1
"""The root mean square of the scaled rewards."""
_TINY = 1e-30


@dataclasses.dataclass(frozen=True, kw_only=True)
class IQLConfig(BCConfig):
    """The options of `IQL`."""

    replay_capacity: Count = 1_000_000
    min_replay_size: Count = 1_000
    expectile: Fraction = 0.8
    """With 0.5, values are those of the data's policy. Near 1, they are those of its best."""
    inverse_temperature: NonNegative = 3.0
    """An action's weight is `exp(this * advantage)`, in deviations. With 0, this is `bc`."""
    largest_weight: Positive = 100.0
    """No action's weight is higher."""
    target_step: Fraction = 0.02
    """Tau: how far the target critics move towards the online ones after each update."""


class IQL(BC):
    """Offline learning that values only the actions in the data (Kostrikov et al. 2022)."""

    Config = IQLConfig
    needs_dataset = False

    def __init__(self, spec: EnvironmentSpec, config: IQLConfig) -> None:
        super().__init__(spec, config)
        observations, sizes = spec.observations, config.hidden_sizes
        actions = Array(self.encoded(networks.zero_batch(spec.actions)).shape[1:], "float32")
        self.value = networks.build(networks.make_mlp(observations, [*sizes, 1]), observations)
        self.critic, self.target_critic = (
            networks.build(networks.Critics(observations, 2, sizes), observations, actions)
            for _ in range(2)
        )
        networks.copy_weights(self.critic, self.target_critic)
        self.rewards = networks.RunningMoments()

    def encoded(self, action: NestedTensor) -> Tensor:
        """A batch of actions as the critics read them."""
        return self.head.encode(self.head.sample_of(action))

    def prepare(self, batch: Transition, seed: Tensor) -> None:
        """Adds the batch to the statistics of the observations and the rewards."""
        super().prepare(batch, seed)
        self.rewards.update(batch.reward)

    def objectives(self) -> Sequence[Objective]:
        """The three losses share no weights, so one Adam minimises their sum."""
        variables = networks.trainable_variables([self.torso, self.head, self.value, self.critic])
        return [Objective("loss", self.loss, variables, snt.optimizers.Adam(self.learning_rate))]

    def loss(self, batch: Transition, seed: Tensor) -> Loss:
        """The sum of the losses of the value, the critics and the policy."""
        config, action = self.config, self.encoded(batch.action)
        o_tm1, o_t = map(self.standardizer, (batch.observation, batch.next_observation))

        # The value: an expectile of Q_target(s, a).
        q_target = tf.stop_gradient(tf.reduce_min(self.target_critic(o_tm1, action), axis=0))
        advantage = q_target - self.value(o_tm1)[:, 0]  # [B]
        value_loss = losses.expectile(advantage, config.expectile)

        # The critics: r + gamma * V(s').
        r_t, v_t = self.scaled(batch.reward), self.value(o_t)[:, 0]
        q_tm1 = self.critic(o_tm1, action)  # [2, B]
        errors = tf.stop_gradient(r_t + config.discount * batch.discount * v_t) - q_tm1
        critic_loss = tf.reduce_mean(tf.square(errors), axis=0)

        # The policy: cloning, weighted by the advantage.
        weight = tf.stop_gradient(self.weights_of(advantage))
        policy_loss = weight * self.policy_loss(batch, seed).value

        metrics = {"value": value_loss, "critic": critic_loss, "policy": policy_loss}
        return Loss(value_loss + critic_loss + policy_loss, tf.abs(errors[0]), metrics)

    def scaled(self, reward: Tensor) -> Tensor:
        """The rewards, without their units."""
        size = tf.sqrt(self.rewards.variance + tf.square(self.rewards.mean))
        return reward / tf.maximum(tf.cast(size, tf.float32), _TINY) * _REWARD_SIZE

    def weights_of(self, advantage: Tensor) -> Tensor:
        """`exp(inverse_temperature * advantage / deviation)`, up to `largest_weight`."""
        deviation = tf.maximum(tf.math.reduce_std(advantage), _TINY)
        exponent = self.config.inverse_temperature * (advantage / deviation)
        return tf.minimum(tf.exp(exponent), self.config.largest_weight)

    def updates(self) -> Sequence[Update]:
        """Also calls `update_target` after every update."""
        return [*super().updates(), Update(self.update_target)]

    def update_target(self, batch: Transition, seed: Tensor) -> None:
        """Polyak averaging: `target += tau * (online - target)`."""
        networks.copy_weights(self.critic, self.target_critic, self.config.target_step)
