"""The recurrent actor-critic of bsuite's baselines (Osband et al. 2020).

It is `A2C` with an LSTM and other defaults. The learner unrolls the LSTM from the state that the
actor had, and resets it where the actor did.

Unlike in bsuite, the heads see the torso's output beside the LSTM's, and gradients are clipped.
"""

import dataclasses

from berus.agents.a2c import A2C, A2CConfig
from berus.config import Fraction, LSTMSize, NonNegative, Positive

__all__ = ["ActorCriticRNN", "ActorCriticRNNConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticRNNConfig(A2CConfig):
    """The options of `ActorCriticRNN`."""

    lstm_size: LSTMSize = 64
    learning_rate: Positive = 3e-3
    trace_decay: Fraction = 0.9
    value_cost: NonNegative = 2.0
    entropy_cost: NonNegative = 0.0
    max_gradient_norm: Positive | None = 5.0


class ActorCriticRNN(A2C):
    """Advantage actor-critic with an LSTM, and the settings of bsuite's baseline."""

    Config = ActorCriticRNNConfig
