"""Keeps the numerical libraries quiet, and a worker on one core."""

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Iterator

_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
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
_STDERR = 2
_stderr_lock = threading.Lock()


def silence_tensorflow() -> None:
    """Turns off TensorFlow's start-up messages, unless the user has chosen otherwise."""
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)


def single_thread_environment() -> dict[str, str]:
    """The environment variables that keep a new process quiet and on one core."""
    defaults = {**_QUIET, **dict.fromkeys(_THREAD_POOLS, "1"), "XLA_FLAGS": _XLA_ON_ONE_THREAD}
    return {name: os.environ.get(name, value) for name, value in defaults.items()}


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
