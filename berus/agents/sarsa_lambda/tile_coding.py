"""From an observation to a few active features out of many."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from berus.errors import UsageError
from berus.types import NestedArray, NestedSpec


class TileCoder(NamedTuple):
    """Shifted grids over the observation's numbers. Each grid has one active tile, found by hash.

    Every field is an array, so a saved policy can hold it.
    """

    low: Any
    high: Any
    scale: Any
    """Tiles for each unit of each of the D numbers."""
    shifts: Any
    """[tilings, D]"""
    multipliers: Any
    size: Any
    """Features of each tiling."""

    @classmethod
    def of(
        cls,
        spec: NestedSpec,
        tilings: int,
        tiles: int,
        size: int,
        low: Sequence[float] = (),
        high: Sequence[float] = (),
    ) -> "TileCoder":
        """`low` and `high` replace the spec's bounds. Each choice of a category is its own tile."""
        leaves = tree.flatten(spec)
        exact = _per_number(leaves, lambda x: hasattr(x, "num_values") or x.dtype == bool)
        lowest = _range("low", low, _per_number(leaves, lambda x: _limit(x, "minimum")))
        highest = _range("high", high, _per_number(leaves, lambda x: _limit(x, "maximum")))
        if (highest < lowest).any():
            raise UsageError(f"low is {lowest.tolist()}, which is above high, {highest.tolist()}.")
        span = np.where(highest > lowest, highest - lowest, 1)
        # Shifts by odd numbers keep the tilings from lining up along a diagonal.
        shifts = np.outer(np.arange(tilings), 2 * np.arange(len(span)) + 1) % tilings / tilings
        multipliers = np.random.default_rng(0).integers(2**63, size=len(span), dtype=np.uint64)
        scale = np.where(exact, 1, tiles / span)
        return cls(lowest, highest, scale, np.where(exact, 0, shifts), multipliers, np.int64(size))

    def __call__(self, observation: NestedArray) -> Any:
        """The index of each tiling's active feature."""
        numbers = np.concatenate([np.ravel(leaf) for leaf in tree.flatten(observation)])
        inside = np.minimum(np.maximum(numbers, self.low), self.high)
        cells = ((inside - self.low) * self.scale + self.shifts).astype(np.uint64)
        hashes = (cells @ self.multipliers >> np.uint64(32)).astype(np.int64)
        return hashes % self.size + np.arange(len(cells)) * self.size


def _limit(leaf: Any, side: str) -> Any:
    if leaf.dtype.kind not in "biuf":
        raise UsageError(f"Tile coding takes numbers, but the observation holds {leaf.dtype}.")
    small = {"b": (0, 1), "u": (0, 255)}.get(leaf.dtype.kind) if leaf.dtype.itemsize == 1 else None
    return getattr(leaf, side, (small or (-np.inf, np.inf))[side == "maximum"])


def _per_number(leaves: Sequence[Any], value: Any) -> Any:
    return np.concatenate([np.broadcast_to(value(x), x.shape).ravel() for x in leaves], dtype=float)


def _range(name: str, given: Sequence[float], from_spec: Any) -> Any:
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
