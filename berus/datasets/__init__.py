"""Recorded episodes as arrays: berus's own files, and Minari's datasets."""

from berus.datasets.dataset import Dataset
from berus.datasets.storage import DatasetLike, load, save

__all__ = ["Dataset", "DatasetLike", "load", "save"]
