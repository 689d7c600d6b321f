"""Replay tables: one description, and two back ends that behave alike."""

from berus.replay.acme_datasets import NumpyIterator, make_reverb_dataset
from berus.replay.backends import check_backend, connect, make_replay
from berus.replay.base import Replay
from berus.replay.iterator import BatchIterator
from berus.replay.samples import Batch, PaddedSample, Sample, SampleInfo
from berus.replay.table import DEFAULT_PRIORITY_TABLE, Table
from berus.tensors import to_device

__all__ = [
    "DEFAULT_PRIORITY_TABLE",
    "Batch",
    "BatchIterator",
    "NumpyIterator",
    "PaddedSample",
    "Replay",
    "Sample",
    "SampleInfo",
    "Table",
    "check_backend",
    "connect",
    "make_replay",
    "make_reverb_dataset",
    "to_device",
]
