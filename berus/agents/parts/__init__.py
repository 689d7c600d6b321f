"""Pieces that attach to an actor-critic agent: normalisers, curiosity, tasks and imagination."""

from berus.agents._part import Part, ValueHead
from berus.agents.parts._auxiliary import PixelControl, RewardPrediction, ValueReplay
from berus.agents.parts._curiosity import Bonus, Distillation, ForwardError
from berus.agents.parts._imagination import ImaginedRollouts
from berus.agents.parts._normalizers import ObservationNormalizer, RewardNormalizer
from berus.networks._world_model import Prediction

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
