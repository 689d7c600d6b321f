"""Bootstrapped DQN with randomised priors (Osband et al. 2018).

The agent trains an ensemble of Q-networks, called heads. Each is added to a frozen random network,
its prior, and learns from its own random subset of the transitions. The heads therefore disagree
where data is scarce. One head acts for a whole episode, which explores over many steps.

The sizes are those of bsuite's baseline, but epsilon is 0. On images the heads share their
convolutions. Evaluation acts on the mean of the heads.

In shapes, K is the number of heads, B the batch size and A the number of actions.
"""

import dataclasses

import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.definition import Decision, Loss, Noise, Situation, Tensor
from berus.agents.dqn import DQN, ReplayedQConfig
from berus.agents.experience import Experience, Replayed
from berus.agents.exploration import epsilon_greedy, legal_actions
from berus.config import Count, Fraction, NonNegative
from berus.specs import Array, EnvironmentSpec
from berus.types import NestedTensor, Transition

__all__ = ["BootDQN", "BootDQNConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class BootDQNConfig(ReplayedQConfig):
    """The options of `BootDQN`."""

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
    """Standard deviation of the noise that each head sees on an item's reward."""


class BootDQN(DQN):
    """Bootstrapped DQN with randomised priors (Osband et al. 2018), with bsuite's settings.

    Attributes:
        prior: A network of the same form as the online one, which is never trained.
    """

    Config = BootDQNConfig  # type: ignore[assignment]
    config: BootDQNConfig

    def __init__(self, spec: EnvironmentSpec, config: BootDQNConfig) -> None:
        super().__init__(spec, config)  # type: ignore[arg-type]
        self.prior = networks.build(self.make_network(), spec.observations)

    def make_network(self) -> snt.Module:
        """A new module from a batch of observations to each head's action values, [K, B, A]."""
        config = self.config
        return networks.QEnsemble(self.spec, config.heads, config.hidden_sizes, config.dueling)

    def prior_values(self, observation: NestedTensor) -> Tensor:
        """What is added to each head's action values, [K, B, A]. It must not change in training."""
        return self.config.prior_scale * self.prior(observation)

    def initial_state(self, noise: Noise) -> Tensor:
        """Samples the head that acts for the whole episode."""
        return tf.argmax(noise.uniform([1, self.config.heads]), axis=1)

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """Acts on the episode's head, and samples the step's bootstrap mask and reward noise."""
        config, noise, head = self.config, situation.noise, situation.state
        prior = self.prior_values(observation)  # [K, B, A]
        q = tf.transpose(self.network(observation) + prior, [1, 2, 0])  # [B, A, K]
        if situation.evaluation:
            q = tf.reduce_mean(q, axis=-1)  # [B, A]
        else:
            q = tf.reduce_sum(q * tf.one_hot(head, config.heads)[:, None], axis=-1)  # [B, A]
        epsilon = self.exploration_rate(situation)
        action = epsilon_greedy(q, epsilon, noise, legal_actions(observation))  # [B]

        shape = [q.shape[0], config.heads]
        extras = {
            "mask": noise.uniform(shape) < config.mask_probability,
            "noise": config.noise_scale * noise.normal(shape),
            # The prior never changes, so the learner need not compute this again.
            "prior": tf.transpose(losses.select(prior, situation.taken(action)[None])),
        }
        return Decision(action, head, extras)

    def experience(self) -> Experience:
        """Stores each transition with the extras of `act`, which have one entry for each head."""
        floats, flags = (Array([self.config.heads], dtype) for dtype in ("float32", bool))
        extras = {"mask": flags, "noise": floats, "prior": floats}
        return Replayed.transitions(self.spec, self.config, extras)

    def loss(self, batch: Transition, seed: Tensor) -> Loss:
        """The mean over the heads of DQN's loss, with the prior added and masked items left out."""
        config, o_t = self.config, batch.next_observation
        mask = tf.transpose(batch.extras["mask"])  # [K, B]
        r_t = batch.reward + tf.transpose(batch.extras["noise"])  # [K, B]
        prior_tm1 = tf.transpose(batch.extras["prior"])  # [K, B]
        q_tm1 = self.network(batch.observation)  # [K, B, A]
        v_tm1 = losses.select(q_tm1, batch.action[None]) + prior_tm1  # [K, B]

        prior_t = self.prior_values(o_t)  # [K, B, A]
        q_t = self.target_network(o_t) + prior_t  # [K, B, A]
        selector_t = self.network(o_t) + prior_t if config.double else q_t
        a_t = tf.argmax(losses.mask_illegal(selector_t, legal_actions(o_t)), axis=-1)  # [K, B]
        v_t = losses.select(q_t, a_t)  # [K, B]

        discount_t = tf.broadcast_to(config.discount * batch.discount, v_t.shape)
        error = tf.where(mask, losses.td_error(v_tm1, r_t, discount_t, v_t), 0.0)  # [K, B]
        loss = tf.reduce_mean(losses.huber(error, config.huber_delta), axis=0)  # [B]
        return Loss(loss, priorities=tf.reduce_mean(tf.abs(error), axis=0))
