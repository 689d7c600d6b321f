"""A new algorithm: Expected Sarsa with a softmax policy.

berus bsuite examples/new_agent.py:SoftSarsa catch/0 --out runs/sarsa --set temperature=0.03
"""

import dataclasses

import sonnet as snt
import tensorflow as tf

from berus import agents, losses, networks
from berus.config import Positive


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoftSarsaConfig(agents.ReplayConfig):
    temperature: Positive = 0.05
    """Higher values explore more."""


class SoftSarsa(agents.AgentDefinition):
    Config = SoftSarsaConfig
    action_kinds = ("discrete",)

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.network = networks.build(networks.QNetwork(spec, [64, 64]), spec.observations)
        self.target = networks.clone(self.network)

    def act(self, observation, situation):
        logits = self.network(observation) / self.config.temperature
        if not situation.evaluation:  # Adding Gumbel noise makes the argmax a softmax sample.
            logits -= tf.math.log(-tf.math.log(situation.noise.uniform(logits.shape) + 1e-20))
        return agents.Decision(tf.argmax(logits, axis=1))

    def experience(self):
        return agents.Replayed.transitions(self.spec, self.config)

    def objectives(self):
        optimizer = snt.optimizers.Adam(1e-3)
        return [agents.Objective("loss", self.loss, self.network.trainable_variables, optimizer)]

    def updates(self):
        return [agents.Update(self.update_target)]

    def update_target(self, batch, seed):
        networks.copy_weights(self.network, self.target, step_size=0.1)

    def loss(self, batch, seed):
        q_t = self.target(batch.next_observation)  # [B, A]
        v_t = tf.reduce_sum(tf.nn.softmax(q_t / self.config.temperature) * q_t, axis=1)  # [B]
        q_tm1 = losses.select(self.network(batch.observation), batch.action)  # [B]
        error = losses.td_error(q_tm1, batch.reward, self.config.discount * batch.discount, v_t)
        return agents.Loss(0.5 * tf.square(error), priorities=tf.abs(error))
