"""Runs compiled functions so that their memory can be had back, which TensorFlow does not offer.

An ordinary call leaves copies of the function's graph in the runtime for good, and XLA never
evicts a program. Together that is 50 MiB or more for each. Where the means used here are missing,
as on a GPU, the results are the same and that memory stays.
"""

import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from berus.agents.policy import Tensor

try:
    from tensorflow.compiler.jit.ops.xla_ops import xla_launch_v2
except ImportError:
    xla_launch_v2 = None

_CACHE = {
    "device": "/job:localhost/replica:0/task:0/device:CPU:0",
    "container": "localhost",
    "name": "xla_device_compiler",
    # TensorFlow's Hash64 of the mangled name of DeviceCompiler<LocalExecutable, LocalClient>.
    "hash_code": 7728295535150465279,
}
"""The resource in which TensorFlow keeps the programs for the CPU."""

_compiled: list[weakref.ref[Any]] = []
"""The functions that have a program in it."""
_checked = 0
"""How many of them there were when the unused ones were last looked for."""


def launcher(function: Any) -> Callable[[Sequence[Tensor]], Sequence[Tensor]]:
    """Calls a concrete function that has `jit_compile`, on a list of tensors."""
    _compiled.append(weakref.ref(function))
    # TensorFlow skips a launch that gives nothing, even if it assigns to variables.
    if xla_launch_v2 is None or len(tf.config.list_logical_devices()) > 1 or not function.outputs:
        return lambda inputs: function(*inputs)
    captured, dtypes = function.captured_inputs, [tensor.dtype for tensor in function.outputs]
    resources = [index for index, x in enumerate(function.inputs) if x.dtype == tf.resource]
    return lambda inputs: xla_launch_v2([*inputs, *captured], dtypes, [], resources, function)


def free_unused_programs() -> None:
    """Programs can only go all at once, and any that is still in use is then compiled again.

    So they stay until at least half are unused.
    """
    global _checked
    if len(_compiled) == _checked:
        return
    gc.collect()  # Graphs refer to themselves.
    used = [reference for reference in _compiled if reference() is not None]
    if 2 * len(used) <= len(_compiled):
        _compiled[:] = used
        _destroy_cache()
    _checked = len(_compiled)


def _destroy_cache() -> None:
    handle = tf.make_tensor_proto(0)
    handle.Clear()
    handle.dtype = tf.resource.as_datatype_enum
    handle.resource_handle_val.add(**_CACHE)
    cache = tf.io.parse_tensor(handle.SerializeToString(), tf.resource)
    tf.raw_ops.DestroyResourceOp(resource=cache, ignore_lookup_error=True)
