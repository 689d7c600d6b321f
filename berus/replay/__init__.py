"""Replay tables: one description, and two back ends that behave alike."""

from berus.replay.backends import check_backend, connect, make_replay, make_reverb_dataset
from berus.replay.base import Replay
from berus.replay.samples import PaddedSample, Sample, SampleInfo
from berus.replay.table import DEFAULT_PRIORITY_TABLE, Table

__all__ = [
    "DEFAULT_PRIORITY_TABLE",
    "PaddedSample",
    "Replay",
    "Sample",
    "SampleInfo",
    "Table",
    "check_backend",
    "connect",
    "make_replay",
    "make_reverb_dataset",
]
