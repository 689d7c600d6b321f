"""Converts and copies the tensors of any framework, without importing one."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from berus.tensors import as_array, is_torch


def to_numpy(values: Any) -> Any:
    """The same nest with a NumPy copy of each TensorFlow, PyTorch or JAX value.

    A tensor without axes becomes a NumPy scalar, and a float that NumPy lacks, such as bfloat16,
    becomes float32. All other values stay as they are.
    """
    return _map(_as_numpy, values)


def copied(values: Any) -> Any:
    """A copy that later changes do not reach. Tensors stay on their device, so it does not wait."""
    return _map(lambda x: x.detach().clone() if is_torch(x) else copy.deepcopy(x), values)


def _map(function: Callable[[Any], Any], value: Any) -> Any:
    # dm-tree would refuse a dict whose keys cannot be sorted.
    if isinstance(value, Mapping):
        return {key: _map(function, part) for key, part in value.items()}
    if not isinstance(value, list | tuple):
        return function(value)
    parts = [_map(function, part) for part in value]
    if hasattr(value, "_make"):
        return value._make(parts)
    return parts if isinstance(value, list) else tuple(parts)


def _as_numpy(value: Any) -> Any:
    is_tensor = hasattr(value, "__array__") and any(
        hasattr(value, name) for name in ("numpy", "__dlpack__")
    )
    if not is_tensor or isinstance(value, np.ndarray | np.generic):
        return value
    return as_array(value).copy()[()]
