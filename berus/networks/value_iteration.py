"""The value iteration network, which plans on a grid."""

import sonnet as snt
import tensorflow as tf

from berus.errors import UsageError
from berus.layout import is_nest
from berus.specs import EnvironmentSpec


class ValueIterationNetwork(snt.Module):
    """Action values, [B, A], by value iteration on a learned map of rewards (Tamar et al. 2016).

    An observation is [height, width, planes], and the plane `position_plane` marks the agent's
    cell. Each sweep is a convolution to `channels` abstract actions and a maximum over them.
    """

    def __init__(
        self,
        spec: EnvironmentSpec,
        sweeps: int,
        *,
        channels: int = 8,
        hidden_size: int = 16,
        position_plane: int = -1,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        shape: tuple[int, ...] = () if is_nest(spec.observations) else spec.observations.shape
        if len(shape) != 3 or shape[2] < 2 or not -shape[2] <= position_plane < shape[2]:
            raise UsageError(
                "The value iteration network needs one array of [height, width, planes], with a "
                f"map and the agent's position in plane {position_plane}, but the observation is "
                f"{spec.observations}."
            )
        self._sweeps, self._position = sweeps, position_plane % shape[2]
        self.rewards = snt.Sequential([snt.Conv2D(hidden_size, 3), tf.nn.relu, snt.Conv2D(2, 1)])
        self.from_rewards = snt.Conv2D(channels, 3, with_bias=False)
        self.from_values = snt.Conv2D(
            channels, 3, with_bias=False, w_init=snt.initializers.RandomUniform(0, 0.1)
        )
        self._head = snt.Linear(spec.actions.num_values)

    def __call__(self, observation: tf.Tensor) -> tf.Tensor:
        planes, index = tf.cast(observation, tf.float32), self._position
        grid = tf.concat([planes[..., :index], planes[..., index + 1 :]], axis=3)
        q = self.plan(self.rewards(grid))  # [B, height, width, channels]
        position = tf.cast(planes[..., index : index + 1] > 0, tf.float32)  # [B, height, width, 1]
        return self._head(tf.reduce_sum(q * position, axis=[1, 2]))

    def plan(self, rewards: tf.Tensor) -> tf.Tensor:
        """Each channel's value in each cell after the sweeps, which start from values of 0."""
        q = immediate = self.from_rewards(rewards)
        for _ in range(self._sweeps - 1):
            q = immediate + self.from_values(tf.reduce_max(q, axis=3, keepdims=True))
        return q
