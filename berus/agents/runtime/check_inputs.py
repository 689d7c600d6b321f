"""Made-up inputs and weights, on which to check a graph."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from berus.layout import ArraySpec

Bounds = tuple[Any, Any]
"""The least and the greatest value. Each broadcasts to the array's shape."""
UNBOUNDED: Bounds = (-np.inf, np.inf)

_NEAR, _FAR = 3.0, 1000.0
"""How far from zero an unbounded number usually goes, and how far an unbounded float can."""
_WIDEST = 1e9
"""A wider range is no guide to the usual values. Gymnasium uses the largest float for no bound."""
_SPARSITY = 32


class Trial(NamedTuple):
    """Arrays by the names of their placeholders."""

    weights: Mapping[str, Any]
    inputs: Sequence[Mapping[str, Any]]
    """The inputs of several calls."""


def trials(
    inputs: Mapping[str, ArraySpec], bounds: Sequence[Bounds], weights: Mapping[str, ArraySpec]
) -> Iterator[Trial]:
    """They depend only on the specs, so a graph passes or fails on every seed alike."""
    rng = np.random.default_rng(0)
    pairs = zip(inputs.items(), bounds, strict=True)
    arrays = {name: examples(spec, limits, rng) for (name, spec), limits in pairs}
    for turns in (0, 1), (2, 3):
        yield Trial(
            {name: _weight(spec, rng) for name, spec in weights.items()},
            [{name: own[turn] for name, own in arrays.items()} for turn in turns],
        )


def examples(spec: ArraySpec, bounds: Bounds, rng: np.random.Generator) -> list[Any]:
    """Values across the range, their mirror image, the range's ends, and mostly zeros."""
    whole = spec.dtype.kind != "f"
    low, high = (np.clip(np.asarray(bound, float), *_limits(spec.dtype)) for bound in bounds)
    zero, narrow = np.clip(0, low, high), high - low < _WIDEST

    def ends(reach: float) -> Bounds:
        reach_here = np.where(narrow, np.inf, reach)
        return np.maximum(low, zero - reach_here), np.minimum(high, zero + reach_here)

    def spread(shares: Any) -> Any:
        least, most = ends(_NEAR)
        values = least + shares * (most - least + whole)
        return np.minimum(np.floor(values) if whole else values, most)

    shares = np.asarray(rng.random(spec.shape))
    rank = rng.permutation(shares.size).reshape(spec.shape)
    least, most = ends(np.inf if whole else _NEAR if spec.dtype == np.float16 else _FAR)
    arrays = [
        spread(shares),
        spread(1 - shares),
        np.where(rank % 2, least, most),
        np.where(rank < shares.size // _SPARSITY, spread(shares), zero),
    ]
    return [np.asarray(array).astype(spec.dtype) for array in arrays]


def _weight(spec: ArraySpec, rng: np.random.Generator) -> Any:
    """Scaled by the fan-in, so that a deep network neither saturates nor fades."""
    if spec.dtype.kind != "f":
        return np.asarray(rng.integers(3, size=spec.shape)).astype(spec.dtype)
    values = np.asarray(rng.random(spec.shape, np.float32))
    values -= 0.5
    values *= 4 / math.sqrt(math.prod(spec.shape[:-1]) or 1)
    return values.astype(spec.dtype, copy=False)


def _limits(dtype: np.dtype[Any]) -> Bounds:
    if dtype.kind in "iu":  # Beyond 2 ** 53, floats skip whole numbers.
        return max(np.iinfo(dtype).min, -(2**53)), min(np.iinfo(dtype).max, 2**53)
    return UNBOUNDED if dtype.kind == "f" else (0, 1)
