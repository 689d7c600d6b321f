"""Environments that reshape other environments."""

from berus.wrappers._atari import AtariWrapper, GymAtariAdapter
from berus.wrappers._base import EnvironmentWrapper, wrap_all
from berus.wrappers._canonical import CanonicalSpecWrapper
from berus.wrappers._gym import GymWrapper
from berus.wrappers._normalize import NormalizeObservationWrapper, NormalizeRewardWrapper
from berus.wrappers._observations import (
    OAR,
    ConcatObservationWrapper,
    FrameStackingWrapper,
    ObservationActionRewardWrapper,
)
from berus.wrappers._pettingzoo import PettingZooWrapper
from berus.wrappers._rewards import (
    BernoulliRewardWrapper,
    ClipRewardWrapper,
    RewardNoise,
    RewardScale,
    SignRewardWrapper,
)
from berus.wrappers._single_precision import SinglePrecisionWrapper
from berus.wrappers._time import ActionRepeatWrapper, DelayedRewardWrapper, StepLimitWrapper
from berus.wrappers._video import VideoWrapper

__all__ = [
    "OAR",
    "ActionRepeatWrapper",
    "AtariWrapper",
    "BernoulliRewardWrapper",
    "CanonicalSpecWrapper",
    "ClipRewardWrapper",
    "ConcatObservationWrapper",
    "DelayedRewardWrapper",
    "EnvironmentWrapper",
    "FrameStackingWrapper",
    "GymAtariAdapter",
    "GymWrapper",
    "NormalizeObservationWrapper",
    "NormalizeRewardWrapper",
    "ObservationActionRewardWrapper",
    "PettingZooWrapper",
    "RewardNoise",
    "RewardScale",
    "SignRewardWrapper",
    "SinglePrecisionWrapper",
    "StepLimitWrapper",
    "VideoWrapper",
    "wrap_all",
]
