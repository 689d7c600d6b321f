"""Deep Q-learning."""

import dataclasses

import tensorflow as tf

from berus import losses
from berus.agents.definition import Loss, Tensor
from berus.agents.experience import ReplayConfig, Replayed
from berus.agents.exploration import legal_actions
from berus.agents.q_learning import QConfig, QLearning
from berus.config import Count
from berus.losses import mask_illegal
from berus.types import Transition

__all__ = ["DQN", "DQNConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(QConfig, ReplayConfig):
    fused_updates: Count = 64
    double: bool = False
    """The online network picks the next action, and the target network values it."""


class DQN(QLearning):
    """Q-learning with replay and a target network (Mnih et al. 2015), with bsuite's settings."""

    Config = DQNConfig

    def experience(self) -> Replayed:
        return Replayed.transitions(self.spec, self.config)

    def _loss(self, batch: Transition, seed: Tensor) -> Loss:
        q_tm1 = self.network(batch.observation)  # [B, A]
        q_t = self.target_network(batch.next_observation)  # [B, A]
        selector_t = self.network(batch.next_observation) if self.config.double else q_t
        selector_t = mask_illegal(selector_t, legal_actions(batch.next_observation))
        discount_t = self.config.discount * batch.discount
        step = q_tm1, batch.action, batch.reward, discount_t, q_t
        error = losses.double_q_learning(*step, selector_t)  # [B]
        return Loss(losses.huber(error, self.config.huber_delta), priorities=tf.abs(error))
