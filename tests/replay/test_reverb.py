"""What only Reverb has: other clients, and servers that berus did not start."""

import numpy as np
import pytest
import tree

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


def spec_of(observations):
    scalar = specs.Array((), np.float32)
    return specs.EnvironmentSpec(observations, specs.Array((), np.int64), scalar, scalar)


def transitions_of(observations):
    return adders.NStepTransitionAdder.item_spec(spec_of(observations))


def server_shapes(replay):
    import reverb

    [info] = reverb.Client(replay.server_address).server_info().values()
    return [tuple(leaf.shape) for leaf in tree.flatten(info.signature)]


MIXED = {"a": specs.Array((3,), bool), "b": specs.Array((2, 1), np.float64)}


def mixed(number):
    return {"a": np.arange(3) < number, "b": np.full((2, 1), number / 3)}


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("sequences", [False, True])
def test_a_packed_table_gives_what_an_embedded_one_does(play, remote, sequences):
    kind, arguments = (
        (adders.SequenceAdder, (3, 2)) if sequences else (adders.NStepTransitionAdder, (2, 0.5))
    )
    signature = kind.item_spec(spec_of(MIXED), (), *[3] * sequences)
    table = Table.queue(max_size=100, signature=signature)
    with make_replay(table, "reverb", packed=True) as owner:
        assert server_shapes(owner) == [(108,) if sequences else (54,)]
        samples = []
        for replay in make_replay(table), connect(owner.server_address) if remote else owner:
            play(kind(replay, *arguments), 0, 7, mixed)
            samples.append(replay.sample(4).data)
    assert samples[1]._fields == samples[0]._fields
    for ours, theirs in zip(*map(tree.flatten, samples), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("signature", [None, transitions_of(specs.Array((200,), np.float32))])
def test_large_or_unknown_items_are_not_packed(play, signature):
    with make_replay(Table(max_size=9, signature=signature), "reverb", packed=True) as replay:
        play(adders.NStepTransitionAdder(replay, 1, 1.0), 4, 1, lambda n: np.full(200, n, "f"))
        assert replay.sample(1).data.next_observation[0, -1] == 5
        assert signature is None or len(server_shapes(replay)) == 5


@pytest.mark.parametrize("was_packed", [False, True])
def test_a_saved_table_stays_packed_or_not_and_has_its_unsent_items(play, tmp_path, was_packed):
    table = Table(max_size=9, sampler="fifo", signature=transitions_of(MIXED))
    with make_replay(table, "reverb", packed=was_packed) as replay:
        play(adder := adders.NStepTransitionAdder(replay, 1, 1.0), 0, 3, mixed)
        replay.save(tmp_path / "replay")
        replay.restore(tmp_path / "replay")
        play(adder, 0, 2, mixed)
        assert replay.size() == 5
    other = {"packed": not was_packed}
    with make_replay(table, "reverb", restore=tmp_path / "replay", **other) as replay:
        assert len(server_shapes(replay)) == (1 if was_packed else 7)
        play(adders.NStepTransitionAdder(replay, 1, 1.0), 3, 7, mixed)
        assert replay.sample(1).data.observation["b"].ravel().tolist() == [1 / 3, 1 / 3]
    with make_replay(table, "reverb", **other) as replay, pytest.raises(UsageError, match="packed"):
        replay.restore(tmp_path / "replay")
