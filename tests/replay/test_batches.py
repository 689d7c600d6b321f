"""What travels to a table in another process. The replay suite tests that route on Ray."""

import pickle

import numpy as np
import pytest

from berus import adders, testing
from berus.replay import Table, make_replay
from berus.replay.served.client import ServedReplay
from berus.replay.served.server import TableServer

FRAMES = np.random.default_rng(0).integers(256, size=(1004, 40, 40), dtype=np.uint8)
STACKS = np.stack([FRAMES[n : n + 1001] for n in range(4)], axis=-1)
EPISODE = adders.Episode(*testing.make_trajectory(list(STACKS)))


@pytest.fixture
def serve(monkeypatch):
    """Gives a server, its client, and the bytes of each batch."""
    monkeypatch.setattr("berus.replay.served.client._BATCH_SECONDS", 1e9)
    monkeypatch.setattr("berus.replay.served.client._BATCH_BYTES", 200_000)

    def serve(table):
        server, sizes = TableServer(table), []

        def call(name, *arguments):
            message = pickle.dumps(arguments)
            sizes.extend([len(message)] * (name == "insert"))
            result = getattr(server, name)(*pickle.loads(message))
            return lambda: result

        return server, ServedReplay([table], call, 10), sizes

    return serve


@pytest.mark.parametrize(
    "make_adder",
    [lambda x: adders.NStepTransitionAdder(x, 5, 1.0), lambda x: adders.SequenceAdder(x, 80, 20)],
    ids=["transitions", "sequences"],
)
def test_each_frame_travels_once_and_the_server_keeps_only_what_the_adder_does(serve, make_adder):
    server, client, sizes = serve(Table(max_size=2000))
    adder = make_adder(client)
    EPISODE.feed(adder)
    adder.close()
    assert len(sizes) > 4
    assert (
        FRAMES.nbytes < sum(sizes) < 1.1 * (FRAMES.nbytes + 0.75 * sizes[0])
    )  # That one is whole.
    assert (
        max(int(pool.in_use().sum()) for pool in server._pools.values() if pool.leaves[0].shape)
        < 1004
    )
    [inbox] = server._inboxes.values()
    assert len(inbox._refs) < 10


def test_stacks_that_are_pending_are_saved_whole(serve, tmp_path):
    table = Table.queue(max_size=600)
    server, client, _ = serve(table)
    EPISODE.feed(adders.MonteCarloAdder(client, 1.0))
    client.flush()
    server.save(tmp_path / "replay")
    restored = make_replay(table, restore=tmp_path / "replay")
    observations = [restored.sample(500).data.next_observation for _ in range(2)]
    assert np.array_equal(np.concatenate(observations), STACKS[1:])


def test_a_sender_that_is_forgotten_leaves_its_items_and_gives_back_its_share():
    table = Table.queue(max_size=12)
    server = TableServer(table)

    def call(name, *arguments):
        result = getattr(server, name)(*arguments)
        return lambda: result

    for sender in "dead", "alive":
        adder = adders.NStepTransitionAdder(ServedReplay([table], call, 10, sender), 1, 1.0)
        adders.Episode(*testing.make_trajectory(list(STACKS[:2]))).feed(adder)
        adder.close()
    assert server.wait_for_room(table.name, 0) == 5
    server.forget("dead")
    assert (server.size(), server.wait_for_room(table.name, 0)) == (2, 10)
