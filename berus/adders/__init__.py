"""Adders turn an actor's timesteps into the items of replay tables."""

from berus.adders.adder import Adder
from berus.adders.base import BaseAdder, Window
from berus.adders.item_list import ItemList
from berus.adders.parallel import (
    ParallelEpisodeAdder,
    ParallelNStepTransitionAdder,
    ParallelSequenceAdder,
)
from berus.adders.pwil import PWILAdder
from berus.adders.recording import EpisodeRecorder, load_episodes
from berus.adders.rollout import Trajectory, TrajectoryBuffer
from berus.adders.sequence import EndBehavior, EpisodeAdder, RowKind, SequenceAdder
from berus.adders.transition import MonteCarloAdder, NStepTransitionAdder
from berus.adders.wrappers import (
    Episode,
    EpisodeMapAdder,
    EpisodeStep,
    ForkingAdder,
    IgnoreExtrasAdder,
    RewardMapAdder,
)
from berus.replay.items import Stack
from berus.replay.table import DEFAULT_PRIORITY_TABLE

__all__ = [
    "DEFAULT_PRIORITY_TABLE",
    "Adder",
    "BaseAdder",
    "EndBehavior",
    "Episode",
    "EpisodeAdder",
    "EpisodeMapAdder",
    "EpisodeRecorder",
    "EpisodeStep",
    "ForkingAdder",
    "IgnoreExtrasAdder",
    "ItemList",
    "MonteCarloAdder",
    "NStepTransitionAdder",
    "PWILAdder",
    "ParallelEpisodeAdder",
    "ParallelNStepTransitionAdder",
    "ParallelSequenceAdder",
    "RewardMapAdder",
    "RowKind",
    "SequenceAdder",
    "Stack",
    "Trajectory",
    "TrajectoryBuffer",
    "Window",
    "load_episodes",
]
