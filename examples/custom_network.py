"""DQN with a Sonnet network of your own. It gets the same fast acting and learning.

berus bsuite examples/custom_network.py:ResidualDQN catch/0 --out runs/residual
"""

import sonnet as snt
import tensorflow as tf

from berus.agents import DQN


class ResidualNetwork(snt.Module):
    def __init__(self, width: int, num_actions: int) -> None:
        super().__init__()
        self.embed = snt.Sequential([snt.Flatten(), snt.Linear(width)])
        self.norm = snt.LayerNorm(axis=-1, create_scale=True, create_offset=True)
        self.block = snt.nets.MLP([width, width])
        self.head = snt.Linear(num_actions)

    def __call__(self, observation: tf.Tensor) -> tf.Tensor:
        x = self.embed(observation)
        return self.head(tf.nn.relu(x + self.block(self.norm(x))))


class ResidualDQN(DQN):
    def make_network(self) -> snt.Module:
        return ResidualNetwork(self.config.hidden_sizes[0], self.spec.actions.num_values)
