"""Advantage actor-critic: synchronous, asynchronous and recurrent."""

import dataclasses
from typing import Any, Literal

import sonnet as snt

from berus import losses
from berus._config import Count, Fraction, LSTMSize, NonNegative, Positive
from berus._errors import UsageError
from berus.agents._actor_critic import ActorCritic, ActorCriticConfig, Stream
from berus.agents._experience import Experience, Rollout, RolloutConfig
from berus.losses._policy import Distribution


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2CConfig(ActorCriticConfig, RolloutConfig):
    returns: Literal["gae", "lambda", "n_step"] = "gae"
    """The estimator: gae, lambda (the same sum, by its other recursion) or n_step."""
    n_step: Count | None = None
    """For n_step: the rewards summed before bootstrapping; by default, to the rollout's end."""


class A2C(ActorCritic):
    """Advantage actor-critic (Mnih et al. 2016), synchronous over one environment or many."""

    Config = A2CConfig

    def _returns(self, stream: Stream, rollout: Rollout, policy: Distribution) -> Any:
        config, outcome = self.config, stream[1:]
        if config.returns == "gae":
            return super()._returns(stream, rollout, policy)
        if config.returns == "lambda":
            target = losses.lambda_returns(*outcome, config.trace_decay)
        else:
            target = losses.n_step_returns(*outcome, config.n_step)
        return target, target - stream.v_tm1


@dataclasses.dataclass(frozen=True, kw_only=True)
class A3CConfig(A2CConfig):
    returns: Literal["gae", "lambda", "n_step"] = "n_step"
    rollout_length: Count = 20
    max_gradient_norm: Positive | None = 40.0
    adam_epsilon: Positive = 1e-5
    """Here it is RMSProp's: it is added to the mean square of the gradients."""
    learning_rate: Positive = 1e-3
    """RMSProp's step size."""


class A3C(A2C):
    """Actor-critic workers that send gradients, and wait for no other (Mnih et al. 2016)."""

    Config = A3CConfig
    sends_gradients = True

    def experience(self) -> Experience:
        if self.parts:
            raise UsageError("Parts keep statistics that gradients do not carry. Use a2c or ppo.")
        return super().experience()

    def _optimizer(self, learning_rate: float) -> snt.Optimizer:
        return snt.optimizers.RMSProp(learning_rate, 0.99, epsilon=self.config.adam_epsilon)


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
