"""IMPALA, the importance-weighted actor-learner architecture (Espeholt et al. 2018).

Actors put sequences of steps into a queue, with the parameters of the policy that acted. The
learner takes a batch of them for each update. By then its policy has moved on from the actors',
and V-trace corrects for that with truncated importance weights.

It departs from the paper in these ways. There is one learner, which uses Adam. Rewards are not
clipped. A sequence stays within one episode, and is padded where the episode ends early. The
network, acting and the optimiser come from `ActorCritic`.
"""

import dataclasses
from collections.abc import Mapping

import tensorflow as tf
import tree

from berus import losses
from berus.agents.actor_critic import ActorCritic, ActorCriticConfig
from berus.agents.definition import Loss, Tensor
from berus.agents.experience import Queued, Rollout, masked_sequences
from berus.agents.exploration import legal_actions
from berus.agents.sequences import as_rollout, continues
from berus.config import Count, Fraction, LSTMSize, Positive
from berus.errors import UsageError
from berus.types import MaskedStep, NestedTensor

__all__ = ["IMPALA", "IMPALAConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class IMPALAConfig(ActorCriticConfig):
    """The options of `IMPALA`."""

    lstm_size: LSTMSize = 64
    trace_decay: Fraction = 1.0
    learning_rate: Positive = 3e-3
    max_gradient_norm: Positive | None = 40.0
    rollout_length: Count = 20
    """Steps in a sequence. One that its episode's end cuts short is padded."""
    batch_size: Count = 4
    """Sequences in each update."""
    queue_capacity: Count = 32
    """Sequences that may wait for the learner."""
    max_ratio: Positive = 1.0
    """V-trace's rho-bar, at which the importance weight of a TD error is truncated."""


class IMPALA(ActorCritic):
    """Recurrent actors queue their sequences for a V-trace learner (Espeholt et al. 2018)."""

    Config = IMPALAConfig

    def policy_extras(self, parameters: Tensor) -> Mapping[str, Tensor]:
        """The behaviour policy's parameters, such as its logits, for the importance weights."""
        return {"behaviour": parameters}

    def experience(self) -> Queued:
        """Sequences of T steps and one more observation, which the next sequence starts from."""
        if self.parts:
            raise UsageError("Parts need whole rollouts. Attach them to a2c or ppo, not to impala.")
        config, steps = self.config, self.config.rollout_length
        return Queued(
            *masked_sequences(self.spec, steps + 1, steps, self.extras_spec()),
            batch_size=config.batch_size,
            capacity=config.queue_capacity,
        )

    def prepare(self, batch: MaskedStep, seed: Tensor) -> NestedTensor:
        """From sequences, [B, T + 1, ...], to a stack of one `Rollout`, [1, T, B, ...]."""
        return tree.map_structure(lambda x: x[None], as_rollout(batch))

    def loss(self, batch: Rollout, seed: Tensor) -> Loss:
        """The actor-critic loss, with V-trace's value targets and advantages.

        With `rho = min(max_ratio, pi / mu)` and `c = lambda * min(1, pi / mu)`, the target is
        `v[t] = V[t] + rho[t] * delta[t] + gamma * c[t] * (v[t + 1] - V[t + 1])`, where `delta` is
        the TD error. At the default lambda of 1, the advantage is
        `rho[t] * (r[t] + gamma * v[t + 1] - V[t])`.
        """
        config, sample = self.config, batch.extras["sample"]
        outputs = self.unroll(batch)
        _, next_values = self.bootstrap(batch, outputs)
        behaviour = self.network.policy.distribution(
            batch.extras["behaviour"], legal_actions(batch.observation)
        )
        log_prob = outputs.policy.log_prob(sample)  # [T, B]
        targets, advantages = losses.vtrace(  # [T, B] each, as are the arguments
            v_tm1=outputs.values[..., 0],
            r_t=batch.reward,
            discount_t=config.discount * batch.discount,
            v_t=next_values[..., 0],
            continues_t=continues(batch),
            ratio_tm1=tf.exp(log_prob - behaviour.log_prob(sample)),  # pi / mu
            lambda_=config.trace_decay,
            max_ratio=config.max_ratio,
        )
        policy_loss = losses.policy_gradient(log_prob, config.reward_weight * advantages)
        targets = targets[..., None]  # [T, B, 1], like the values
        return self.add_value_and_entropy_terms(policy_loss, outputs, targets, batch.mask)
