"""Process-wide settings that the numerical libraries read once, when they are imported."""

import os

_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
_THREAD_POOLS = (
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)


def silence_tensorflow() -> None:
    """Turns off TensorFlow's start-up messages, unless the user has chosen otherwise."""
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)


def single_thread_environment() -> dict[str, str]:
    """The environment variables that keep a new process quiet and on one core."""
    defaults = {**_QUIET, **dict.fromkeys(_THREAD_POOLS, "1")}
    return {name: os.environ.get(name, value) for name, value in defaults.items()}
