"""An actor-critic with three auxiliary tasks."""

import dataclasses
from collections.abc import Sequence

from berus.agents.a2c import A2C, A2CConfig
from berus.agents.parts import Part, PixelControl, RewardPrediction, ValueReplay
from berus.config import Count, NonNegative

__all__ = ["UNREAL", "AuxiliaryTasksConfig", "UNREALConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AuxiliaryTasksConfig:
    pixel_control_weight: NonNegative = 1.0
    """Weight of learning to change each part of the observation."""
    reward_prediction_weight: NonNegative = 0.05
    """Weight of predicting the next reward's sign."""
    value_replay_weight: NonNegative = 0.5
    """Weight of fitting the value to replayed sequences."""
    replay_capacity: Count = 2_000
    """Steps kept for the three tasks."""
    replay_length: Count = 10
    """Steps in a replayed sequence."""

    def tasks(self) -> Sequence[Part]:
        sequences = {"length": self.replay_length, "capacity": self.replay_capacity}
        return [
            PixelControl(weight=self.pixel_control_weight, **sequences),
            RewardPrediction(weight=self.reward_prediction_weight, capacity=self.replay_capacity),
            ValueReplay(weight=self.value_replay_weight, **sequences),
        ]


@dataclasses.dataclass(frozen=True, kw_only=True)
class UNREALConfig(AuxiliaryTasksConfig, A2CConfig):
    rollout_length: Count = 20


class UNREAL(A2C):
    """a2c with pixel control, reward prediction and value replay (Jaderberg et al. 2017)."""

    Config = UNREALConfig
    action_kinds = ("discrete",)

    def make_parts(self) -> Sequence[Part]:
        return [*super().make_parts(), *self.config.tasks()]
