"""The versions of the software that results depend on."""

import contextlib
import importlib.metadata
import platform
import sys

_ALWAYS = ("berus", "bsuite", "dm-env", "numpy")
_IF_LOADED = ("jax", "sonnet", "tensorflow", "torch")


def versions(replay: str) -> dict[str, str]:
    """Python, berus and its core libraries, and the frameworks that this process has loaded."""
    found = {
        "python": platform.python_version(),
        "platform": f"{sys.platform}-{platform.machine()}",
    }
    for name in (*_ALWAYS, "dm-reverb") if replay == "reverb" else _ALWAYS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    for name in _IF_LOADED:
        if name in sys.modules:
            found[name] = str(sys.modules[name].__version__)
    return found
