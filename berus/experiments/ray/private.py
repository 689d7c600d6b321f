"""A Ray instance that contacts nothing outside this machine, and leaves no files behind.

Ray has no public switch for the first, so two of its internals are replaced while it runs. That is
safe only on the versions whose network calls have been traced. Joining a cluster needs none of it.
"""

import contextlib
import importlib
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from berus.errors import UsageError
from berus.scratch import ScratchFolder

_OLDEST, _NEWEST = (2, 57), (2, 61)
_OBJECT_STORE_BYTES = 2**30
_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this is what keeps to loopback.
    "RAY_USAGE_STATS_ENABLED": "0",
}


@contextlib.contextmanager
def private_options(cpus: int) -> Iterator[dict[str, Any]]:
    """The options for `ray.init`. The instance must have ended before the block does."""
    import ray

    _check_version(ray.__version__)
    from ray._private import node, ray_constants

    with (
        ScratchFolder(_short_temporary()) as folder,
        # With a token given, Ray writes none into the home folder.
        _settings({**_SETTINGS, "RAY_AUTH_TOKEN": secrets.token_hex(32)}),
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # That process asks clouds' metadata addresses, even with the dashboard and reports off.
        _replaced(node.Node, "start_api_server", lambda *_, **__: None),
    ):
        yield {
            "num_cpus": cpus,
            "include_dashboard": False,
            "object_store_memory": _OBJECT_STORE_BYTES,
            "_temp_dir": str(folder),
        }


def _check_version(version: str) -> None:
    numbers = version.split(".")
    if not all(map(str.isdigit, numbers)) or not _OLDEST <= tuple(map(int, numbers[:2])) <= _NEWEST:
        wanted = f"ray>={_OLDEST[0]}.{_OLDEST[1]},<{_NEWEST[0]}.{_NEWEST[1] + 1}"
        raise UsageError(
            f"berus cannot keep Ray {version} from contacting the outside, so it starts no private "
            f'instance with it. Run `pip install "{wanted}"`, or start a cluster yourself and name '
            "it with --ray."
        )


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextlib.contextmanager
def _settings(values: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables in the block, and has Ray, which caches them, read them again."""
    raylet: Any = importlib.import_module("ray._raylet")

    def update(variables: Mapping[str, str]) -> None:
        os.environ.update(variables)
        raylet.Config.initialize("")
        raylet.AuthenticationTokenLoader.instance().reset_cache()

    before = {name: os.environ[name] for name in values if name in os.environ}
    try:
        update(values)
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        update(before)


def _short_temporary() -> str:
    """Ray's sockets lie some 60 characters deeper, and their paths may have about 100."""
    usual = tempfile.gettempdir()
    return usual if len(usual) < 25 or not os.access("/tmp", os.W_OK) else "/tmp"
