"""An actor-critic that learns from a queue, and corrects for the actors' lag."""

import dataclasses
from typing import Any

import tensorflow as tf

from berus import losses
from berus.agents.actor_critic import ActorCritic, ActorCriticConfig, Stream
from berus.agents.definition import Tensor
from berus.agents.experience import Queued, Rollout, masked_sequences
from berus.agents.exploration import legal_actions
from berus.agents.sequences import as_rollout
from berus.config import Count, Fraction, LSTMSize, Positive
from berus.errors import UsageError
from berus.losses import Distribution
from berus.types import NestedTensor

__all__ = ["IMPALA", "IMPALAConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class IMPALAConfig(ActorCriticConfig):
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
    """The most that an importance ratio may weigh an error."""


class IMPALA(ActorCritic):
    """Recurrent actors queue their sequences for a V-trace learner (Espeholt et al. 2018)."""

    Config = IMPALAConfig

    def experience(self) -> Queued:
        if self.parts:
            raise UsageError("Parts need whole rollouts. Attach them to a2c or ppo, not to impala.")
        config, steps = self.config, self.config.rollout_length
        return Queued(
            *masked_sequences(self.spec, steps + 1, steps, self.extras_spec()),
            batch_size=config.batch_size,
            capacity=config.queue_capacity,
        )

    def prepare(self, batch: Any, seed: Tensor) -> NestedTensor:
        return super().prepare(as_rollout(batch), seed)

    def _more_extras(self, parameters: Tensor) -> dict[str, Tensor]:
        return {"behaviour": parameters}

    def _returns(self, stream: Stream, rollout: Rollout, policy: Distribution) -> Any:
        extras, legal = rollout.extras, legal_actions(rollout.observation)
        behaviour = self.network.policy.distribution(extras["behaviour"], legal)
        ratio = tf.exp(policy.log_prob(extras["sample"]) - behaviour.log_prob(extras["sample"]))
        return losses.vtrace(*stream, ratio, self.config.trace_decay, self.config.max_ratio)
