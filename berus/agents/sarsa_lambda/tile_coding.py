"""Tile coding, which turns an observation into a few active binary features out of many."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from berus.errors import UsageError
from berus.readings import reading_of
from berus.types import NestedArray, NestedSpec

__all__ = ["TileCoder"]


class TileCoder(NamedTuple):
    """Shifted grids, or tilings, over an observation's D dimensions. Each has one active tile.

    A tile's coordinates are hashed to a feature. Every field is an array, so a saved policy can
    hold it.
    """

    low: Any
    """[D]: observations are clipped to `low` and `high`."""
    high: Any
    scale: Any
    """[D]: tiles for each unit of each dimension."""
    shifts: Any
    """[tilings, D]: each tiling's offset, in tiles."""
    multipliers: Any
    """[D]: the coefficients of the hash."""
    size: Any
    """Features of each tiling."""

    @classmethod
    def from_spec(
        cls,
        spec: NestedSpec,
        tilings: int,
        tiles: int,
        size: int,
        low: Sequence[float] = (),
        high: Sequence[float] = (),
    ) -> "TileCoder":
        """A coder for observations of that spec. Each value of a discrete leaf is a tile.

        Args:
            spec: The observation spec.
            tilings: The number of grids.
            tiles: Tiles across the range of each dimension.
            size: Features of each tiling.
            low: Replaces the spec's minimum: one number, or one for each dimension.
            high: Likewise replaces its maximum.
        """
        leaves = tree.flatten(spec)
        discrete = _per_dimension(leaves, lambda x: reading_of(x).one_hot or x.dtype == bool)
        minimum = _per_dimension(leaves, lambda x: _spec_bound(x, "minimum"))
        maximum = _per_dimension(leaves, lambda x: _spec_bound(x, "maximum"))
        lowest = _checked_bounds("low", low, minimum)
        highest = _checked_bounds("high", high, maximum)
        if (highest < lowest).any():
            raise UsageError(f"low is {lowest.tolist()}, which is above high, {highest.tolist()}.")
        span = np.where(highest > lowest, highest - lowest, 1)
        # Shifts by odd numbers keep the tilings from lining up along a diagonal.
        shifts = np.outer(np.arange(tilings), 2 * np.arange(len(span)) + 1) % tilings / tilings
        multipliers = np.random.default_rng(0).integers(2**63, size=len(span), dtype=np.uint64)
        scale = np.where(discrete, 1, tiles / span)
        shifts = np.where(discrete, 0, shifts)
        return cls(lowest, highest, scale, shifts, multipliers, np.int64(size))

    def __call__(self, observation: NestedArray) -> Any:
        """The index of each tiling's active feature."""
        numbers = np.concatenate([np.ravel(leaf) for leaf in tree.flatten(observation)])
        inside = np.minimum(np.maximum(numbers, self.low), self.high)
        cells = ((inside - self.low) * self.scale + self.shifts).astype(np.uint64)
        hashes = (cells @ self.multipliers >> np.uint64(32)).astype(np.int64)
        return hashes % self.size + np.arange(len(cells)) * self.size


def _spec_bound(leaf: Any, side: str) -> Any:
    """The leaf's "minimum" or "maximum". Booleans and bytes have one even if the spec has none."""
    if leaf.dtype.kind not in "biuf":
        raise UsageError(f"Tile coding takes numbers, but the observation holds {leaf.dtype}.")
    low, high = {"bool": (0, 1), "uint8": (0, 255)}.get(leaf.dtype.name, (-np.inf, np.inf))
    return getattr(leaf, side, high if side == "maximum" else low)


def _per_dimension(leaves: Sequence[Any], value: Any) -> Any:
    """`value(leaf)` for every element of every leaf, [D]."""
    return np.concatenate([np.broadcast_to(value(x), x.shape).ravel() for x in leaves], dtype=float)


def _checked_bounds(name: str, given: Sequence[float], from_spec: Any) -> Any:
    count = len(from_spec)
    if len(given) not in (0, 1, count):
        raise UsageError(f"{name} has {len(given)} entries, but observations have {count} numbers.")
    bounds = np.broadcast_to(np.array(given, float), count).copy() if given else from_spec
    if not math.isfinite(bounds.sum()) or abs(bounds).max() > 1e30:
        raise UsageError(
            f"Tile coding needs a range for each of the observation's {count} numbers, and its "
            "spec has none. Set low and high, to one number each or to one for every entry."
        )
    return bounds
