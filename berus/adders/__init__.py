"""Adders turn an actor's timesteps into the items of replay tables."""

from berus.adders._adder import Adder
from berus.adders._base import BaseAdder, Window
from berus.adders._item_list import ItemList
from berus.adders._parallel import (
    ParallelEpisodeAdder,
    ParallelNStepTransitionAdder,
    ParallelSequenceAdder,
)
from berus.adders._pwil import PWILAdder
from berus.adders._recording import EpisodeRecorder, load_episodes
from berus.adders._sequence import EndBehavior, EpisodeAdder, RowKind, SequenceAdder
from berus.adders._trajectory_buffer import Trajectory, TrajectoryBuffer
from berus.adders._transition import MonteCarloAdder, NStepTransitionAdder
from berus.adders._wrappers import (
    Episode,
    EpisodeMapAdder,
    EpisodeStep,
    ForkingAdder,
    IgnoreExtrasAdder,
    RewardMapAdder,
)
from berus.replay._items import Stack
from berus.replay._table import DEFAULT_PRIORITY_TABLE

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
