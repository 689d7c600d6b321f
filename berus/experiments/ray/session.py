"""Starts or joins Ray, and turns the ways in which a remote call ends into plain errors."""

import contextlib
import importlib.util
import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any

from berus.errors import UsageError
from berus.experiments.ray.private import private_options
from berus.signals import handler_kept

PRIVATE = "local"
START_SECONDS = 600
"""How long a cluster may take to find room for the first process, as when it has to grow."""

_NOTE_SECONDS = 60
_CONNECT_SECONDS = 5


class Died(ConnectionError):
    """The process that was called is gone."""


def check_ray(address: object) -> None:
    if not isinstance(address, str) or not address:
        raise UsageError(f'ray is {address!r}, but it must be an address, "auto" or "local".')
    if importlib.util.find_spec("ray") is None:
        raise UsageError('Ray is not installed. In your clone of berus, run: pip install ".[ray]"')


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
            is_private = address == PRIVATE
            options = stack.enter_context(private_options(cpus)) if is_private else {}
            # The folder of a private instance is removed next. An older Ray lacks this option.
            stack.callback(ray.shutdown, **({"wait_for_processes": True} if is_private else {}))
            with handler_kept(signal.SIGTERM):  # Ray puts its own in place.
                _start(address, options)
        yield


def has_several_nodes() -> bool:
    import ray

    return sum(node["Alive"] for node in ray.nodes()) > 1  # type: ignore[no-untyped-call]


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


def spawn(kind: type, *arguments: Any, **options: float) -> Any:
    """A process of the cluster, with an instance of `kind` in it."""
    import ray

    return ray.remote(kind).options(**options).remote(*arguments)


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
