"""Additions to `A2C` and `PPO`: normalisers, exploration bonuses, auxiliary tasks and a model.

An agent attaches them by overriding `make_parts`. To write another, subclass `Bonus` or `Part`.
"""

from berus.agents.parts.auxiliary import PixelControl, RewardPrediction, ValueReplay
from berus.agents.parts.curiosity import Bonus, Distillation, ForwardError
from berus.agents.parts.imagination import ImaginedRollouts
from berus.agents.parts.normalizers import ObservationNormalizer, RewardNormalizer
from berus.agents.parts.part import ActorCriticLike, Part
from berus.agents.parts.replay import SequenceReplay, split_replayed
from berus.agents.parts.value_heads import EXTRINSIC, Rewards, ValueHead
from berus.networks import Prediction

__all__ = [
    "EXTRINSIC",
    "ActorCriticLike",
    "Bonus",
    "Distillation",
    "ForwardError",
    "ImaginedRollouts",
    "ObservationNormalizer",
    "Part",
    "PixelControl",
    "Prediction",
    "RewardNormalizer",
    "RewardPrediction",
    "Rewards",
    "SequenceReplay",
    "ValueHead",
    "ValueReplay",
    "split_replayed",
]
