"""What only Reverb has: other clients, and servers that berus did not start."""

import pytest

from berus import adders, specs
from berus.errors import UsageError
from berus.replay import Table, connect, make_replay

pytestmark = pytest.mark.usefixtures("needs_reverb")

SCALAR = specs.Array((), "float32")
SPEC = specs.EnvironmentSpec(SCALAR, specs.Array((), "int32"), SCALAR, SCALAR)


def test_a_users_own_server_and_client(play, tmp_path):
    import reverb

    table = reverb.Table.queue("priority_table", 5, signature=adders.EpisodeAdder.signature(SPEC))
    server = reverb.Server(
        [table], checkpointer=reverb.checkpointers.DefaultCheckpointer(str(tmp_path))
    )
    try:
        adder = adders.EpisodeAdder(server.localhost_client(), 9)
        play(adder, 1, 1)
        play(adder, 5, 2)
        with connect(f"localhost:{server.port}") as replay:
            assert (replay.size(), replay.can_insert(3), replay.can_insert(4)) == (2, True, False)
            assert replay.sample(2).data.observation.tolist() == [[1, 2, 0], [5, 6, 7]]
            with pytest.raises(UsageError, match="Only the replay that started"):
                replay.save(tmp_path / "replay")
    finally:
        server.stop()


def test_another_client_needs_a_signature(play):
    with make_replay(Table(), "reverb") as replay:
        play(adders.NStepTransitionAdder(replay, 1, 1.0), 0, 1)
        with pytest.raises(ValueError, match="Give it a signature"):
            connect(replay.server_address).sample(1)


def test_items_drawn_for_a_batch_that_came_up_short_are_kept(feeder, tmp_path):
    table = Table(max_size=2, sampler="lifo", max_times_sampled=2)
    with make_replay(table, "reverb", timeout=0.1) as replay:
        feeder(replay)(range(4))
        assert replay.sample(1).data.action.tolist() == [3]
        with pytest.raises(TimeoutError):  # Three draws are left, which Reverb does not report.
            replay.sample(4)
        replay.save(tmp_path / "replay")
    with make_replay(table, "reverb", restore=tmp_path / "replay") as replay:
        feeder(replay)([4])
        assert replay.sample(4).data.action.tolist() == [3, 2, 2, 4]


def test_a_closed_replay_says_so(feeder, tmp_path):
    with make_replay(Table(), "reverb") as replay:
        feed = feeder(replay)(range(3))
    replay.close()
    feed.adder.close()
    for call in replay.size, lambda: replay.sample(1), lambda: feed([1]):
        with pytest.raises(ConnectionError, match="has been closed"):
            call()
    with pytest.raises(ConnectionError, match="has been closed"):
        replay.save(tmp_path / "replay")
