"""TensorFlow's stateless random ops, on tracers: Philox 4x32-10 (Salmon et al. 2011).

A seed gives the numbers that it gives in TensorFlow's own kernels. A uint64 holds two words.
"""

import math
from typing import Any

import numpy as np

from berus.agents.runtime.native.tracer import Tracer, lift
from berus.errors import Unsupported

_SCRAMBLING_KEY = np.array([0x02461E29_3EC8F720], np.uint64)
_BITS = np.uint64(32)
_MANTISSA = 2**23
_ALGORITHMS = (1, 3)
"""Philox, and the device's choice."""


def key_and_counter(seed: Any) -> list[Any]:
    """Of one and two uint64s."""
    seed = seed.astype(np.uint64)
    key, high = _mixed(_SCRAMBLING_KEY, seed[:1], seed[1:])
    return [key, np.concatenate([np.zeros(1, np.uint64), high])]


def uniform(dtype: Any, shape: tuple[int, ...], *stream: Any) -> Any:
    return _first([_fractions(dtype, words) for words in _words(shape, *stream)], shape)


def normal(dtype: Any, shape: tuple[int, ...], *stream: Any) -> Any:
    """By the Box-Muller transform."""
    u, v = (_fractions(dtype, words) for words in _words(shape, *stream))
    radius, angle = np.sqrt(-2 * np.log(np.maximum(u, 1e-7))), math.tau * v
    return _first([radius * np.sin(angle), radius * np.cos(angle)], shape)


def _words(shape: tuple[int, ...], key: Any, counter: Any, algorithm: int) -> Any:
    """Words 0 and 2 of each draw, and words 1 and 3. Each is the low half of [2, draws]."""
    if algorithm not in _ALGORITHMS:
        raise Unsupported("a random generator other than Philox")
    steps = np.arange(-(-math.prod(shape) // 4), dtype=np.uint64)
    pairs = _mixed(key, counter[:1] + steps, counter[1:])
    return pairs, pairs >> _BITS


def _mixed(*words: Any) -> Any:
    """From the key and the counter's two halves, [2, draws]: words 0 and 1, and words 2 and 3."""
    tape = next(x.tape for x in words if isinstance(x, Tracer))
    views = [lift(tape, x).view for x in (*words, np.array([[False], [True]]))]
    return Tracer(tape, tape.elementwise("philox", views, np.dtype(np.uint64)))


def _fractions(dtype: Any, words: Any) -> Any:
    if dtype != np.float32:
        raise Unsupported(f"random numbers of {dtype}")
    return (words.astype(np.int32) & _MANTISSA - 1).astype(np.float32) * (1 / _MANTISSA)


def _first(pairs: Any, shape: tuple[int, ...]) -> Any:
    """The numbers in the order of their words, as far as they are needed."""
    return (
        np.stack([x.swapaxes(0, 1) for x in pairs], -1)
        .reshape(-1)[: math.prod(shape)]
        .reshape(shape)
    )
