"""Moves values between NumPy and PyTorch or JAX, and imports neither unless it is in use."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import tree

from berus.errors import UsageError
from berus.layout import is_nest
from berus.types import NestedArray

__all__ = ["to_device"]


def to_device(nest: NestedArray, device: Any) -> Any:
    """A nest of NumPy values as tensors on `device`. Copying to a GPU goes on in the background.

    Args:
        nest: The tensors may share its memory.
        device: A `torch.device`, a `jax.Device` or a JAX sharding. None leaves the values as they
            are. float64 becomes the framework's default, and for PyTorch int32 becomes int64,
            which is what its indices must be.
    """
    framework = framework_of(device)
    if framework is None:
        return nest
    if framework == "jax":
        return sys.modules["jax"].device_put(nest, device)
    if not is_nest(nest):
        return _to_torch(nest, device)
    return tree.map_structure(lambda leaf: _to_torch(leaf, device), nest)


def unstack_on_device(arrays: Sequence[Any], device: Any) -> Sequence[Sequence[Any]]:
    """For each index of their common first axis, that slice of every array, on `device`."""
    if framework_of(device) != "jax":
        return _unstack(to_device(arrays, device))
    if len(arrays[0]) > 1 and isinstance(device, sys.modules["jax"].Device):
        # Each transfer and each slice has a high fixed cost, except within a compiled call.
        return _compiled_unstack()(to_device(arrays, device))  # type: ignore[no-any-return]
    return to_device(_unstack(arrays), device)  # type: ignore[no-any-return]


def framework_of(device: Any) -> str | None:
    """The name of the device's module, or None for None."""
    if device is None:
        return None
    if (torch := sys.modules.get("torch")) and isinstance(device, torch.device):
        return "torch"
    if (jax := sys.modules.get("jax")) and isinstance(device, jax.Device | jax.sharding.Sharding):
        return "jax"
    raise UsageError(
        f'device is {device!r}, but it must say which framework it is of: torch.device("cpu"), '
        "jax.devices()[0] or the like, or None for NumPy."
    )


def as_array(value: Any) -> Any:
    """A tensor of any framework as a NumPy array, which may share its memory.

    NumPy has no bfloat16 or float8 of its own, so those become float32.
    """
    if is_torch(value):
        is_foreign = str(value.dtype).startswith(("torch.bfloat", "torch.float8", "torch.float4"))
        return (value.float() if is_foreign else value).numpy(force=True)
    array = np.asarray(value)
    return array.astype(np.float32) if is_ml_dtype(array.dtype) else array


def is_torch(value: Any) -> bool:
    return hasattr(value, "detach") and hasattr(value, "__array__")


def is_ml_dtype(dtype: Any) -> bool:
    """Whether it is one that JAX and TensorFlow add to NumPy, such as bfloat16."""
    return bool(dtype.type.__module__ == "ml_dtypes")


def _unstack(arrays: Sequence[Any]) -> list[tuple[Any, ...]]:
    return list(zip(*arrays, strict=True))


@functools.cache
def _compiled_unstack() -> Any:
    return sys.modules["jax"].jit(_unstack)


def _to_torch(leaf: Any, device: Any) -> Any:
    torch = sys.modules["torch"]
    tensor = torch.from_numpy(np.require(leaf, requirements=("C", "W")))
    if tensor.dtype is torch.float64:
        tensor = tensor.to(torch.get_default_dtype())
    elif tensor.dtype is torch.int32:
        tensor = tensor.long()
    if device.type == "cuda":  # Only a copy from pinned memory can run beside other work.
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
