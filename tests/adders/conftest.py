import contextlib

import pytest

from berus import testing
from berus.adders import ItemList
from berus.replay import Table, make_replay


@pytest.fixture(scope="session", params=["list", "embedded", "reverb"])
def destination(request):
    if request.param == "reverb":
        pytest.importorskip("reverb")
    return request.param


@pytest.fixture(scope="session")
def open_queue(destination):
    """Gives `(client, read)` for a new, empty queue with the given signature."""

    @contextlib.contextmanager
    def open_queue(signature=None):
        if destination == "list":
            items = ItemList(signature=signature)
            yield items, items.drain
            return
        with make_replay(Table.queue(max_size=1000, signature=signature), destination) as replay:
            yield replay, lambda: testing.drain(replay)

    return open_queue


@pytest.fixture
def queue(open_queue):
    """Like `open_queue`, but it closes its queues at the end of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda signature=None: stack.enter_context(open_queue(signature))


@pytest.fixture
def own_reverb(tmp_path):
    """Starts a server as an Acme user does, and gives its plain client."""
    reverb = pytest.importorskip("reverb")
    servers = []

    def start(make_table):
        checkpointer = reverb.checkpointers.DefaultCheckpointer(str(tmp_path))
        servers.append(reverb.Server([make_table(reverb)], checkpointer=checkpointer))
        return reverb.Client(f"localhost:{servers[-1].port}")

    yield start
    for server in servers:
        server.stop()
