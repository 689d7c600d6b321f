"""bsuite's recurrent actor-critic."""

import dataclasses

from berus.agents.a2c import A2C, A2CConfig
from berus.config import Fraction, LSTMSize, NonNegative, Positive

__all__ = ["ActorCriticRNN", "ActorCriticRNNConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticRNNConfig(A2CConfig):
    lstm_size: LSTMSize = 64
    learning_rate: Positive = 3e-3
    trace_decay: Fraction = 0.9
    value_cost: NonNegative = 2.0
    entropy_cost: NonNegative = 0.0
    max_gradient_norm: Positive | None = 5.0


class ActorCriticRNN(A2C):
    """Advantage actor-critic with an LSTM, and the settings of bsuite's baseline."""

    Config = ActorCriticRNNConfig
