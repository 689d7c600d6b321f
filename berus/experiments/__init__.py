"""Whole experiments: run directories, sweeps and the processes that carry them out."""

from berus.experiments._sweep import SweepError, bsuite

__all__ = ["SweepError", "bsuite"]
