"""Environments that reshape other environments."""

from berus.wrappers._base import EnvironmentWrapper, wrap_all
from berus.wrappers._rewards import RewardNoise, RewardScale
from berus.wrappers._single_precision import SinglePrecisionWrapper

__all__ = [
    "EnvironmentWrapper",
    "RewardNoise",
    "RewardScale",
    "SinglePrecisionWrapper",
    "wrap_all",
]
