"""Pieces that attach to an actor-critic agent: normalisers, curiosity, tasks and imagination."""

from berus.agents.part import Part, ValueHead
from berus.agents.parts.auxiliary import PixelControl, RewardPrediction, ValueReplay
from berus.agents.parts.curiosity import Bonus, Distillation, ForwardError
from berus.agents.parts.imagination import ImaginedRollouts
from berus.agents.parts.normalizers import ObservationNormalizer, RewardNormalizer
from berus.networks import Prediction

__all__ = [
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
    "ValueHead",
    "ValueReplay",
]
