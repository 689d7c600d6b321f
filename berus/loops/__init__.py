"""Loops that let actors and environments take turns."""

from berus.loops._environment_loop import EnvironmentLoop
from berus.loops._multi_agent_loops import ParallelLoop, TurnBasedLoop
from berus.loops._observers import (
    ActionNormObserver,
    ContinuousActionObserver,
    EnvInfoObserver,
    EnvLoopObserver,
    MeasurementObserver,
)
from berus.loops._team import Team
from berus.loops._tracker import EpisodeTracker
from berus.loops._vector_actor import BatchedActor, VectorActor
from berus.loops._vector_loop import VectorLoop

__all__ = [
    "ActionNormObserver",
    "BatchedActor",
    "ContinuousActionObserver",
    "EnvInfoObserver",
    "EnvLoopObserver",
    "EnvironmentLoop",
    "EpisodeTracker",
    "MeasurementObserver",
    "ParallelLoop",
    "Team",
    "TurnBasedLoop",
    "VectorActor",
    "VectorLoop",
]
