"""Keeps the numerical libraries quiet, and to their share of the machine."""

import contextlib
import gc
import importlib.util
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from berus.errors import UsageError

_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
_SHARED_GPU = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
"""Otherwise the first process to use TensorFlow or JAX takes most of a GPU's memory."""
_THREAD_POOLS = (
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)
_XLA_ON_ONE_THREAD = "--xla_cpu_multi_thread_eigen=false"
"""It also lets XLA write its own loops for small matrix products, which beat Eigen's."""
_NATIVE_LOG = re.compile(rb"\[reverb/|I\d{4} \d\d:|WARNING: All log messages before absl")
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_STDERR = 2
_stderr_lock = threading.Lock()


def silence_tensorflow() -> None:
    """Turns off TensorFlow's start-up messages, unless the user has chosen otherwise."""
    for name, value in _QUIET.items():
        # Inside a tf.function, AutoGraph would log a method of os.environ, secrets and all.
        if name not in os.environ:
            os.environ[name] = value


def require_tensorflow(user: str, way_out: str = "Install") -> None:
    """Prepares for importing TensorFlow and Sonnet, or says that `user` needs them."""
    silence_tensorflow()
    if not all(map(importlib.util.find_spec, ("tensorflow", "sonnet"))):
        raise UsageError(
            f"{user} needs TensorFlow and Sonnet, which this installation lacks. {way_out} them "
            "with: pip install tensorflow dm-sonnet"
        )


def single_thread_environment(same_rounding: bool = False) -> dict[str, str]:
    """The variables that keep a new process quiet, on one core and to the GPU memory it needs.

    With `same_rounding`, XLA keeps the matrix products that it has in any other process.
    """
    xla = {} if same_rounding else {"XLA_FLAGS": _XLA_ON_ONE_THREAD}
    defaults = {**_QUIET, **_SHARED_GPU, **dict.fromkeys(_THREAD_POOLS, "1"), **xla}
    return {name: os.environ.get(name, value) for name, value in defaults.items()}


def collect_garbage_less_often() -> None:
    """For berus's own processes. A framework's import and its graphs make a million objects that
    last, and Python's default spends a fifth of a short run on looking through them."""
    gc.set_threshold(50_000, *gc.get_threshold()[1:])


def share_gpu() -> None:
    """Has this process take GPU memory as it needs it, unless the user has chosen otherwise."""
    for name, value in _SHARED_GPU.items():
        os.environ.setdefault(name, value)


def machine_memory() -> int:
    """In bytes: that of the machine, or of the container if that is less."""
    import psutil

    limits = [int(psutil.virtual_memory().total)]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


@contextlib.contextmanager
def without_native_logs() -> Iterator[None]:
    """Drops the notices that Reverb and XLA write straight to stderr, for which no switch exists.

    Any other line written meanwhile comes out when the block ends.
    """
    if not _stderr_lock.acquire(blocking=False):
        yield
        return
    try:
        with tempfile.TemporaryFile() as caught, open(os.dup(_STDERR), "wb") as stderr:
            os.dup2(caught.fileno(), _STDERR)
            try:
                yield
            finally:
                os.dup2(stderr.fileno(), _STDERR)
                caught.seek(0)
                stderr.writelines(line for line in caught if not _NATIVE_LOG.match(line))
    finally:
        _stderr_lock.release()
