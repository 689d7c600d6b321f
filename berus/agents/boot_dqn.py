"""Deep exploration by an ensemble whose members disagree about what they have not seen."""

import dataclasses

import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.definition import Decision, Loss, Noise, Situation, Tensor
from berus.agents.dqn import DQNConfig
from berus.agents.experience import Replayed
from berus.agents.exploration import legal_actions
from berus.agents.q_learning import QLearning
from berus.config import Count, Fraction, NonNegative
from berus.losses import mask_illegal
from berus.networks import QEnsemble
from berus.specs import Array, EnvironmentSpec
from berus.types import NestedTensor, Transition

__all__ = ["BootDQN", "BootDQNConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class BootDQNConfig(DQNConfig):
    batch_size: Count = 128
    min_replay_size: Count = 128
    fused_updates: Count = 8
    epsilon: Fraction = 0.0
    heads: Count = 20
    """Members of the ensemble."""
    prior_scale: NonNegative = 3.0
    """Weight of the frozen random network that is added to each head."""
    mask_probability: Fraction = 0.5
    """Chance that a head ever learns from an item."""
    noise_scale: NonNegative = 0.0
    """Deviation of the noise that each head sees on an item's reward."""


class BootDQN(QLearning):
    """Bootstrapped DQN with randomised priors (Osband et al. 2018), with bsuite's settings."""

    Config = BootDQNConfig
    config: BootDQNConfig

    def __init__(self, spec: EnvironmentSpec, config: BootDQNConfig) -> None:
        super().__init__(spec, config)
        self.prior = networks.build(self.make_network(), spec.observations)

    def make_network(self) -> snt.Module:
        """From a batch of observations to [heads, B, A]."""
        config = self.config
        return QEnsemble(self.spec, config.heads, config.hidden_sizes, config.dueling)

    def initial_state(self, noise: Noise) -> Tensor:
        """The head that acts for the whole episode."""
        return tf.argmax(noise.uniform([1, self.config.heads]), axis=1)

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        config, noise = self.config, situation.noise
        prior = self._prior(observation)  # [K, B, A]
        q = tf.transpose(self.network(observation) + prior, [1, 2, 0])  # [B, A, K]
        if situation.evaluation:
            q = tf.reduce_mean(q, axis=-1)
        else:
            q = tf.reduce_sum(q * tf.one_hot(situation.state, config.heads)[:, None], axis=-1)
        action, shape = self._choose(q, observation, situation), [q.shape[0], config.heads]
        extras = {
            "mask": noise.uniform(shape) < config.mask_probability,
            "noise": config.noise_scale * noise.normal(shape),
            # The prior never changes, so the learner need not compute this again.
            "prior": tf.transpose(losses.select(prior, action[None])),
        }
        return Decision(action, situation.state, extras)

    def experience(self) -> Replayed:
        floats, flags = (Array([self.config.heads], dtype) for dtype in ("float32", bool))
        extras = {"mask": flags, "noise": floats, "prior": floats}
        return Replayed.transitions(self.spec, self.config, extras)

    def _prior(self, observation: NestedTensor) -> Tensor:
        return self.config.prior_scale * self.prior(observation)

    def _loss(self, batch: Transition, seed: Tensor) -> Loss:
        config, following = self.config, batch.next_observation
        mask, noise, prior = (tf.transpose(batch.extras[k]) for k in ("mask", "noise", "prior"))
        v_tm1 = losses.select(self.network(batch.observation), batch.action[None]) + prior  # [K, B]
        prior_t = self._prior(following)
        q_t = self.target_network(following) + prior_t  # [K, B, A]
        selector_t = self.network(following) + prior_t if config.double else q_t
        v_t = losses.select(q_t, tf.argmax(mask_illegal(selector_t, legal_actions(following)), -1))
        discount_t = tf.broadcast_to(config.discount * batch.discount, v_t.shape)
        error = tf.where(mask, losses.td_error(v_tm1, batch.reward + noise, discount_t, v_t), 0.0)
        loss = tf.reduce_mean(losses.huber(error, config.huber_delta), axis=0)
        return Loss(loss, priorities=tf.reduce_mean(tf.abs(error), axis=0))
