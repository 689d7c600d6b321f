"""Tensors and random generators as plain data, and back. A framework is used only if it is loaded.

Each becomes a dict whose `TAG` says what it was. These dicts are part of the file formats.
"""

import importlib
import random
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

TAG = "__berus__"
TENSORS = ("torch", "jax", "tensorflow")
GENERATORS = ("numpy generator", "numpy legacy", "python generator", "torch generator", "jax key")

Node = dict[str, Any]


def encode_leaf(value: Any) -> Node | None:
    """A copy of `value` as plain data, or None if it is of no kind that this module knows."""
    if type(value) is np.random.Generator:
        bits: Any = value.bit_generator
        seeds = getattr(bits.seed_seq, "state", None)  # `spawn` goes on from these.
        return {TAG: "numpy generator", "state": bits.state, "seeds": seeds}
    if type(value) is np.random.RandomState:
        return {TAG: "numpy legacy", "state": value.get_state(legacy=False)}
    if type(value) is random.Random:
        return {TAG: "python generator", "state": value.getstate()}
    if type(value) is complex:
        return {TAG: "complex", "parts": (value.real, value.imag)}
    for name, encode in _ENCODERS.items():
        if (framework := sys.modules.get(name)) and (node := encode(framework, value)):
            return node
    return None


def decode_leaf(node: Mapping[str, Any]) -> Any:
    """Undoes `encode_leaf`. The result shares no memory with `node`."""
    kind = node[TAG]
    if kind == "numpy generator":
        seeds = node["seeds"] and np.random.SeedSequence(**node["seeds"])
        return np.random.Generator(_bit_generator(node["state"], seeds))
    if kind == "numpy legacy":
        legacy = np.random.RandomState(_bit_generator(node["state"], None))
        legacy.set_state(node["state"])
        return legacy
    if kind == "python generator":
        generator = random.Random()
        generator.setstate(node["state"])
        return generator
    if kind == "complex":
        return complex(*node["parts"])
    name = kind.split()[0]
    return _DECODERS[name](importlib.import_module(name), node)


def _bit_generator(state: Mapping[str, Any], seeds: Any) -> Any:
    kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
    bits: Any = kinds[state["bit_generator"]](seeds)
    bits.state = state
    return bits


def _encode_torch(torch: Any, value: Any) -> Node | None:
    if isinstance(value, torch.Generator):
        state = value.get_state().numpy()
        return {TAG: "torch generator", "state": state, "device": str(value.device)}
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return None
    if value.layout is not torch.strided or value.is_quantized or value.is_meta:
        return None
    tensor = value.detach()
    if tensor.is_floating_point() and tensor.itemsize < 4 and tensor.dtype is not torch.half:
        tensor = tensor.view(torch.int16 if tensor.itemsize == 2 else torch.uint8)  # NumPy lacks it
    return {
        TAG: "torch",
        "array": tensor.numpy(force=True).copy(),
        "dtype": str(value.dtype).removeprefix("torch."),
        "device": str(value.device),
        "parameter": type(value) is torch.nn.Parameter,
        "requires_grad": value.requires_grad,
    }


def _decode_torch(torch: Any, node: Mapping[str, Any]) -> Any:
    """A value from a device that this process lacks, such as a learner's GPU, goes to the CPU."""
    device = torch.device(node["device"])
    backend = getattr(torch, device.type)
    is_here = backend.is_available() and (device.index or 0) < backend.device_count()
    if node[TAG] == "torch generator":
        state = torch.from_numpy(np.array(node["state"]))
        if is_here:
            return torch.Generator(device).set_state(state)
        return torch.Generator().manual_seed(int(state.sum()))  # No other device takes that state.
    tensor = torch.from_numpy(np.array(node["array"])).view(getattr(torch, node["dtype"]))
    tensor = tensor.to(device) if is_here else tensor
    if node["parameter"]:
        return torch.nn.Parameter(tensor, node["requires_grad"])
    return tensor.requires_grad_(node["requires_grad"])


def _encode_jax(jax: Any, value: Any) -> Node | None:
    if not isinstance(value, jax.Array):
        return None
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        data, algorithm = np.array(jax.random.key_data(value)), str(jax.random.key_impl(value))
        return {TAG: "jax key", "array": data, "algorithm": algorithm}
    return {TAG: "jax", "array": np.array(value), "weak": bool(value.weak_type)}


def _decode_jax(jax: Any, node: Mapping[str, Any]) -> Any:
    array = jax.device_put(np.array(node["array"]))
    if node[TAG] == "jax key":
        return jax.random.wrap_key_data(array, impl=node["algorithm"])
    if node["weak"]:  # An array made from a Python number does not widen what it is combined with.
        zero = node["array"].dtype.type(0).item()
        return jax.numpy.full(array.shape, zero).at[...].set(array)
    return array


def _encode_tensorflow(tf: Any, value: Any) -> Node | None:
    if not isinstance(value, tf.Tensor | tf.Variable) or value.dtype == tf.string:
        return None
    trainable = value.trainable if isinstance(value, tf.Variable) else None
    return {TAG: "tensorflow", "array": np.array(value.numpy()), "trainable": trainable}


def _decode_tensorflow(tf: Any, node: Mapping[str, Any]) -> Any:
    if node["trainable"] is None:
        return tf.constant(node["array"])
    return tf.Variable(node["array"], trainable=node["trainable"])


_ENCODERS: dict[str, Callable[[Any, Any], Node | None]] = {
    "torch": _encode_torch,
    "jax": _encode_jax,
    "tensorflow": _encode_tensorflow,
}
_DECODERS: dict[str, Callable[[Any, Mapping[str, Any]], Any]] = {
    "torch": _decode_torch,
    "jax": _decode_jax,
    "tensorflow": _decode_tensorflow,
}
