"""Environments that reshape other environments."""

from berus.wrappers._atari import AtariWrapper, GymAtariAdapter
from berus.wrappers._base import EnvironmentWrapper, wrap_all
from berus.wrappers._gym import GymWrapper
from berus.wrappers._rewards import RewardNoise, RewardScale
from berus.wrappers._single_precision import SinglePrecisionWrapper

__all__ = [
    "AtariWrapper",
    "EnvironmentWrapper",
    "GymAtariAdapter",
    "GymWrapper",
    "RewardNoise",
    "RewardScale",
    "SinglePrecisionWrapper",
    "wrap_all",
]
