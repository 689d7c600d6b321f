"""TensorFlow's stateless random ops, on tracers: Philox 4x32-10 (Salmon et al. 2011).

A seed gives the numbers that it gives in TensorFlow's own kernels. Each word is held in 64 bits.
"""

import math
from typing import Any

import numpy as np

from berus.agents.runtime.numpy_ops import Unsupported

_ROUNDS = 10
_MULTIPLIERS = np.array([[0xCD9E8D57], [0xD2511F53]], np.uint64)
_KEY_STEPS = np.arange(_ROUNDS, dtype=np.uint64)[:, None] * np.array(
    [0x9E3779B9, 0xBB67AE85], np.uint64
)
_SCRAMBLING_KEY = np.array([0x3EC8F720, 0x02461E29], np.uint64)
_WORD, _BITS = np.uint64(2**32 - 1), np.uint64(32)
_MANTISSA = 2**23
_ALGORITHMS = (1, 3)
"""Philox, and the device's choice."""


def key_and_counter(seed: Any) -> list[Any]:
    """Of one and two uint64s."""
    seed = seed.astype(np.uint64)[:, None]
    even, odd = _mixed(_SCRAMBLING_KEY, seed & _WORD, seed >> _BITS)
    key, high = even | odd << _BITS
    return [key, np.concatenate([np.zeros(1, np.uint64), high])]


def uniform(dtype: Any, shape: tuple[int, ...], *stream: Any) -> Any:
    return _first([_fractions(dtype, words) for words in _words(shape, *stream)], shape)


def normal(dtype: Any, shape: tuple[int, ...], *stream: Any) -> Any:
    """By the Box-Muller transform."""
    u, v = (_fractions(dtype, words) for words in _words(shape, *stream))
    radius, angle = np.sqrt(-2 * np.log(np.maximum(u, 1e-7))), math.tau * v
    return _first([radius * np.sin(angle), radius * np.cos(angle)], shape)


def _words(shape: tuple[int, ...], key: Any, counter: Any, algorithm: int) -> Any:
    """Words 0 and 2 of each draw, and words 1 and 3. Each pair is [2, draws]."""
    if algorithm not in _ALGORITHMS:
        raise Unsupported("a random generator other than Philox")
    steps = np.arange(-(-math.prod(shape) // 4), dtype=np.uint64)
    counters = counter[:, None] + np.stack([steps, 0 * steps])
    key = key >> np.array([0, 32], np.uint64)
    return _mixed(key, counters & _WORD, counters >> _BITS)


def _mixed(key: Any, even: Any, odd: Any) -> tuple[Any, Any]:
    """A word of the key, or of `odd`, is the lower half of what holds it."""
    for own_key in key + _KEY_STEPS:
        product = even[::-1] * _MULTIPLIERS
        even, odd = ((product >> _BITS) ^ odd ^ own_key[:, None]) & _WORD, product
    return even, odd & _WORD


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
