"""Loops that let actors and environments take turns."""

from berus.loops._environment_loop import EnvironmentLoop, EnvLoopObserver

__all__ = ["EnvLoopObserver", "EnvironmentLoop"]
