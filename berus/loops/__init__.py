"""Loops that let actors and environments take turns."""

from berus.loops.environment_loop import EnvironmentLoop
from berus.loops.multi_agent_loops import ParallelLoop, TurnBasedLoop
from berus.loops.observers import (
    ActionNormObserver,
    ContinuousActionObserver,
    EnvInfoObserver,
    EnvLoopObserver,
    MeasurementObserver,
)
from berus.loops.team import Team
from berus.loops.tracker import EpisodeTracker
from berus.loops.vector_actor import BatchedActor, VectorActor
from berus.loops.vector_loop import VectorLoop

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
