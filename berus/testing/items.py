"""Drives an adder, and reads back what it wrote."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dm_env
import tree

from berus.adders import Adder, Episode
from berus.errors import UsageError
from berus.replay import Replay, Table, check_backend, make_replay
from berus.replay.backends import BACKENDS
from berus.testing.comparison import assert_items_equal
from berus.types import NestedSpec

MakeAdder = Callable[[Any], Adder]
Episodes = Episode | Iterable[Episode]

_QUEUE_SIZE = 10_000


def collect_items(
    make_adder: MakeAdder,
    episodes: Episodes,
    *,
    backend: str = "embedded",
    signature: NestedSpec = None,
) -> list[Any]:
    """The items, in order, that a new adder writes for `episodes`.

    Args:
        make_adder: Takes the client, and returns an adder that writes to its default table.
        episodes: One or more of what `make_episode` or `make_trajectory` gives.
        backend: "embedded" or "reverb".
        signature: The signature of the table.
    """
    with make_queue(backend, signature) as queue:
        adder = new_adder(make_adder, queue)
        for episode in _listed(episodes):
            episode.feed(adder)
        close(adder)
        return drain(queue)


def assert_adder_writes(
    make_adder: MakeAdder,
    episodes: Episodes,
    expected: Sequence[Any],
    *,
    backend: str = "embedded",
    signature: NestedSpec = None,
    tolerance: float = 1e-6,
) -> None:
    """`collect_items`, and then `assert_items_equal`."""
    __tracebackhide__ = True
    items = collect_items(make_adder, episodes, backend=backend, signature=signature)
    assert_items_equal(items, expected, tolerance=tolerance)


def drain(replay: Replay, table: str | None = None) -> list[Any]:
    """Takes every item out of a queue, in order, each at its own length, with no batch axis."""
    items, keys = [], set()
    while replay.size(table):
        sample = replay.sample(1, table)
        if (key := int(sample.info.key[0])) in keys:
            raise UsageError("drain needs a table made by Table.queue; this one keeps its items.")
        keys.add(key)
        items.append(tree.map_structure(lambda leaf: leaf[0], sample.data))
    return items


def make_queue(backend: str, signature: NestedSpec = None) -> Replay:
    return make_replay(Table.queue(max_size=_QUEUE_SIZE, signature=signature), backend)


def why_unavailable(backend: str) -> str | None:
    """The reason to skip a test of `backend`. A name that is no back end raises."""
    try:
        check_backend(backend)
    except UsageError as error:
        if backend not in BACKENDS:
            raise
        return str(error)
    return None


def new_adder(make_adder: MakeAdder, client: Any) -> Adder:
    if not callable(make_adder):
        raise UsageError(
            f"make_adder is a {type(make_adder).__name__}; expected a function that makes the "
            "adder, such as `lambda client: MyAdder(client)`."
        )
    return make_adder(client)


def close(part: object) -> None:
    """Closes an adder or an actor. Those written for Acme have no such method."""
    getattr(part, "close", lambda: None)()


def _listed(episodes: Episodes) -> list[Episode]:
    parts: list[Any] = list(episodes)
    single = bool(parts) and isinstance(parts[0], dm_env.TimeStep)
    return [Episode(*episode) for episode in ([parts] if single else parts)]
