"""Chooses a back end: by name, or from what an adder was given."""

import importlib.util
import platform
import sys
from collections.abc import Iterable
from typing import Any

from berus.config import checked
from berus.errors import UsageError, unknown
from berus.files import PathLike
from berus.machine import silence_tensorflow
from berus.replay.base import DEFAULT_TIMEOUT, Destination, Prefill, Replay
from berus.replay.checkpointing import OWNER
from berus.replay.embedded.replay import EmbeddedReplay
from berus.replay.table import Table

BACKENDS = ("embedded", "reverb")

REMOTE_TIMEOUT = 30.0
"""Longer than the default, since another process may be slow to start or to compile."""


def check_backend(name: str) -> None:
    """Raises UsageError, saying what to do, unless that back end exists and is installed."""
    if name not in BACKENDS:
        raise unknown("replay back end", name, BACKENDS)
    if name == "embedded" or importlib.util.find_spec("reverb") is not None:
        return
    if sys.platform == "linux" and platform.machine() == "x86_64" and sys.version_info < (3, 12):
        advice = 'Install it with `pip install ".[reverb]"` in a clone of berus.'
    else:
        advice = (
            "It has wheels only for Linux on x86-64 with Python 3.10 or 3.11, and this is "
            f"{platform.system()} on {platform.machine()} with Python {platform.python_version()}."
        )
    raise UsageError(f"Reverb is not installed. {advice} The embedded back end needs no Reverb.")


def make_replay(
    tables: Table | Iterable[Table],
    backend: str = "embedded",
    *,
    seed: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    prefill: Prefill | None = None,
    restore: PathLike | None = None,
    allow_remote: bool = False,
    packed: bool = False,
) -> Replay:
    """Creates tables, in this process's memory or on a Reverb server that `close` stops.

    Args:
        tables: One table, or several.
        backend: "embedded" or "reverb".
        seed: Fixes the embedded back end's draws. Reverb cannot be seeded.
        timeout: Seconds that a call waits when a table's limits hold it back.
        prefill: Items to start with, or a dict of them by table. They have priority 1, and
            `samples_per_insert` does not count them.
        restore: A file that `save` wrote for the same tables on the same back end.
        allow_remote: Lets other hosts reach a Reverb server. It has no authentication, so whoever
            does can read and change the tables.
        packed: Has a Reverb server hold each small item as one row of bytes. That is faster, but
            only berus's adders and samplers can then use the table.
    """
    check_backend(backend)
    if checked("allow_remote", allow_remote, bool) and backend == "embedded":
        raise UsageError('allow_remote needs a server. Use the back end "reverb", or leave it out.')
    packed = checked("packed", packed, bool)
    options: dict[str, Any] = {"timeout": timeout, "prefill": prefill, "restore": restore}
    if backend == "embedded":
        replay: Replay = EmbeddedReplay(tables, seed=seed, **options)
    else:
        silence_tensorflow()
        from berus.replay.reverb.replay import OwnedReverbReplay

        replay = OwnedReverbReplay(tables, allow_remote=allow_remote, packed=packed, **options)
    if (owner := OWNER.get()) is not None:
        owner.add(replay)
    return replay


def connect(server_address: str, *, timeout: float = REMOTE_TIMEOUT) -> Replay:
    """The tables of a Reverb server that is already running, such as "localhost:8000"."""
    check_backend("reverb")
    silence_tensorflow()
    from berus.replay.reverb.replay import ReverbReplay

    return ReverbReplay(server_address, timeout)


def as_destination(client: Any) -> Destination:
    if isinstance(client, Destination):
        return client
    if hasattr(client, "trajectory_writer") and hasattr(client, "server_address"):
        return connect(client.server_address)
    raise TypeError(
        f"client is a {type(client).__name__}; expected a replay from berus.replay.make_replay, "
        "a berus.adders.ItemList or a reverb.Client."
    )
