"""DQN that also seeks the states where its actions matter."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import sonnet as snt
import tensorflow as tf

from berus import networks
from berus.agents.definition import Loss, Objective, Tensor, Update
from berus.agents.dqn import DQN, DQNConfig
from berus.agents.exploration import SeededNoise
from berus.config import Natural, NonNegative
from berus.errors import UsageError
from berus.losses import donsker_varadhan, jensen_shannon, pointwise_information
from berus.networks import InfluenceNetwork, flat_floats, make_torso, variables_of, zero_batch
from berus.specs import EnvironmentSpec
from berus.types import NestedTensor, Transition

__all__ = ["Empowerment", "EmpowermentConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmpowermentConfig(DQNConfig):
    bonus_weight: NonNegative = 0.1
    """Beta: the reward for each nat that an action says about the next state."""
    bound: Literal["donsker_varadhan", "jensen_shannon"] = "donsker_varadhan"
    """What the statistics network maximises: donsker_varadhan or jensen_shannon."""
    encoder_size: Natural = 0
    """Above 0, a state is a frozen random encoding of this size, and not the whole observation."""
    predict_change: bool = True
    """The forward model predicts s' - s, and otherwise s'."""
    bonus_target_period: Natural = 0
    """Above 0, the bonus comes from copies of its two networks, renewed after so many updates."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_step > 1:
            raise UsageError(f"n_step is {self.n_step}, but the bonus needs single steps. Use 1.")


class Empowerment(DQN):
    """DQN on the reward plus the information between action and next state (Kumar 2018)."""

    Config = EmpowermentConfig
    config: EmpowermentConfig

    def __init__(self, spec: EnvironmentSpec, config: EmpowermentConfig) -> None:
        super().__init__(spec, config)
        self.encoder = None
        if config.encoder_size:
            self.encoder = make_torso(spec.observations, [config.encoder_size], "tanh")
        self.influence = self.target_influence = self._make_influence()
        if config.bonus_target_period:
            self.target_influence = self._make_influence()
            networks.copy_weights(self.influence, self.target_influence)

    def objectives(self) -> Sequence[Objective]:
        own = (
            ("model", self._model_loss, self.influence.model),
            ("statistics", self._statistics_loss, self.influence.statistics),
        )
        rate = self.config.learning_rate
        return [
            *(Objective(n, f, variables_of(m), snt.optimizers.Adam(rate)) for n, f, m in own),
            *super().objectives(),
        ]

    def updates(self) -> Sequence[Update]:
        def copy(batch: Transition, seed: Tensor) -> None:
            networks.copy_weights(self.influence, self.target_influence)

        period = self.config.bonus_target_period
        return [*super().updates(), *([Update(copy, period=period)] if period else [])]

    def _make_influence(self) -> InfluenceNetwork:
        config, state = self.config, self._state(zero_batch(self.spec.observations))
        actions = self.spec.actions.num_values
        network = InfluenceNetwork(
            state.shape[1], actions, config.hidden_sizes, config.predict_change
        )
        network(state, tf.zeros(1, tf.int32), SeededNoise(tf.zeros(2, tf.int64)))
        return network

    def _state(self, observation: NestedTensor) -> Tensor:
        if self.encoder is None:
            return flat_floats(observation, self.spec.observations)
        return self.encoder(observation)

    def _scores(self, network: InfluenceNetwork, batch: Transition, seed: Tensor) -> Any:
        return network(self._state(batch.observation), batch.action, SeededNoise(seed))

    def _model_loss(self, batch: Transition, seed: Tensor) -> Loss:
        before, after = self._state(batch.observation), self._state(batch.next_observation)
        return Loss(self.influence.surprise(before, batch.action, after))

    def _statistics_loss(self, batch: Transition, seed: Tensor) -> Loss:
        bound = jensen_shannon if self.config.bound == "jensen_shannon" else donsker_varadhan
        scores = self._scores(self.influence, batch, seed)
        return Loss(tf.fill(batch.reward.shape, -bound(*scores)))

    def _loss(self, batch: Transition, seed: Tensor) -> Loss:
        scores = self._scores(self.target_influence, batch, seed)
        information = pointwise_information(*scores)  # [B], in nats
        # Information is never negative, and an estimate that were would pay for ending episodes.
        bonus = self.config.bonus_weight * tf.maximum(information, 0)
        loss = super()._loss(batch._replace(reward=batch.reward + bonus), seed)
        return loss._replace(metrics={"information": information})
