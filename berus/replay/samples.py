"""What sampling a table gives."""

from typing import Any, NamedTuple

from berus.types import NestedArray


class SampleInfo(NamedTuple):
    """About each item of a batch. Every field has shape [B]."""

    key: Any
    probability: Any
    table_size: Any
    priority: Any


class Sample(NamedTuple):
    """A batch: `data` has the structure of an item, with a leading batch axis on every leaf."""

    info: SampleInfo
    data: NestedArray


class PaddedSample(NamedTuple):
    """A batch of items whose lengths may differ, padded with zeros to the longest."""

    info: SampleInfo
    data: NestedArray
    mask: Any
    """[B, T]: True on the rows that the item has, False on the padding."""


class Batch(NamedTuple):
    """A sample on a learner's device."""

    info: Any
    """The `SampleInfo`. It stays in NumPy, since a device may not hold keys of 64 bits."""
    data: Any
    weights: Any
    """[B]: importance weights, by which to multiply each item's loss. The largest is 1."""
    mask: Any = None
    """As in `PaddedSample`, if the length of the items is not fixed."""
