"""Starts or joins Ray, and turns the ways in which a remote call ends into plain errors."""

import contextlib
import importlib.util
import logging
import os
import secrets
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from berus.errors import UsageError
from berus.scratch import ScratchFolder
from berus.signals import handler_kept

PRIVATE = "local"
START_SECONDS = 600
"""How long a cluster may take to find room for the first process, as when it has to grow."""

_NOTE_SECONDS = 60
_CONNECT_SECONDS = 5
_OBJECT_STORE_BYTES = 2**30
_PRIVATE_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this is what keeps to loopback.
    "RAY_USAGE_STATS_ENABLED": "0",
}


class Died(ConnectionError):
    """The process that was called is gone."""


def check_ray(address: object) -> None:
    if not isinstance(address, str) or not address:
        raise UsageError(f'ray is {address!r}, but it must be an address, "auto" or "local".')
    if importlib.util.find_spec("ray") is None:
        raise UsageError(
            "Ray is not installed. It needs Python 3.11 or later. In your clone of berus, run: "
            'pip install ".[ray]"'
        )


@contextlib.contextmanager
def session(address: str, cpus: int) -> Iterator[None]:
    """Joins the cluster at `address`, or runs a private one that has `cpus` slots.

    If the program has already called `ray.init`, it uses that connection and leaves it open.
    """
    # Under `uv run`, Ray would give its workers another environment than this one.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    with contextlib.ExitStack() as stack:
        import ray

        if not ray.is_initialized():
            options = stack.enter_context(_private(cpus)) if address == PRIVATE else {}
            stack.callback(ray.shutdown, wait_for_processes=True)
            with handler_kept(signal.SIGTERM):  # Ray puts its own in place.
                _start(address, options)
        yield


def has_several_nodes() -> bool:
    import ray

    return sum(node["Alive"] for node in ray.nodes()) > 1  # type: ignore[no-untyped-call]


@contextlib.contextmanager
def _private(cpus: int) -> Iterator[dict[str, Any]]:
    """Options for a Ray that contacts nothing outside this machine, and leaves no files behind."""
    from ray import _raylet
    from ray._private import node, ray_constants

    forget_token = _raylet.AuthenticationTokenLoader.instance().reset_cache  # type: ignore[attr-defined]
    with (
        ScratchFolder(_short_temporary()) as folder,
        # With a token given, Ray writes none into the home folder.
        mock.patch.dict(os.environ, _PRIVATE_SETTINGS, RAY_AUTH_TOKEN=secrets.token_hex(32)),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # That process asks clouds' metadata addresses, even with the dashboard and reports off.
        mock.patch.object(node.Node, "start_api_server", return_value=None),
    ):
        forget_token()
        try:
            yield {
                "num_cpus": cpus,
                "include_dashboard": False,
                "object_store_memory": _OBJECT_STORE_BYTES,
                "_temp_dir": str(folder),
            }
        finally:
            forget_token()


def _short_temporary() -> str:
    """Ray's sockets lie some 60 characters deeper, and their paths may have about 100."""
    usual = tempfile.gettempdir()
    return usual if len(usual) < 25 or not os.access("/tmp", os.W_OK) else "/tmp"


def _start(address: str, options: dict[str, Any]) -> None:
    import ray

    try:
        if address not in (PRIVATE, "auto"):
            _probe(address)
        ray.init(address, logging_level=logging.ERROR, **options)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        if address == PRIVATE:
            raise
        raise UsageError(f"Cannot join the Ray cluster at {address}: {error}") from None


def _probe(address: str) -> None:
    """Raises OSError at once for a dead address, which Ray would retry for many minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not host or not port.isdigit() or int(port) > 65535:
        raise ValueError("an address is HOST:PORT, as `ray start` prints it, or auto.")
    socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()


def spawn(kind: type, **resources: float) -> Any:
    """A process of the cluster, with an instance of `kind` in it."""
    import ray

    return ray.remote(kind).options(**resources).remote()


def result(reference: Any) -> Any:
    """What a remote call returned. Raises `Died`, or what the call raised."""
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, Died):  # Some other process, which that one called.
            raise ConnectionError(str(error.cause)) from None
        if isinstance(error.cause, UsageError | FloatingPointError | ConnectionError):
            raise error.cause from None
        raise
    except ray.exceptions.RayError as error:
        raise Died(str(error).strip().splitlines()[0]) from error


def kill(process: Any) -> None:
    """Ends a process that `spawn` started."""
    import ray

    ray.kill(process)


class StartTimeout:
    """Limits the wait for the cluster to start `what`, which may never happen if it is full."""

    def __init__(self, what: str, say: Callable[[str], None]) -> None:
        self._what, self._say = what, say
        self.reset()

    def reset(self) -> None:
        self._since, self._told = time.monotonic(), False

    def check(self) -> None:
        """Raises ConnectionError `START_SECONDS` after `reset`. Before, it reports a long wait."""
        waited = time.monotonic() - self._since
        if waited > START_SECONDS:
            raise ConnectionError(
                f"The Ray cluster has not started {self._what} in {START_SECONDS} s. It needs a "
                "free CPU, on a node that has the same berus installed. See `ray status`."
            )
        if waited > _NOTE_SECONDS and not self._told:
            self._told = True
            self._say(f"Waiting for the Ray cluster to start {self._what}.")
