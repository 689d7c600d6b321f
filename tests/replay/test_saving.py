"""Saving and restoring."""

import collections
import dataclasses
from pathlib import Path

import numpy as np
import pytest
import tree

from berus import adders, specs
from berus.errors import UsageError
from berus.replay import Table, make_replay
from berus.types import Step, Transition

Pose = collections.namedtuple("Pose", "x y")

SELECTIONS = ["uniform", "prioritized", "fifo", "lifo", "min_priority", "max_priority"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "replay.zip"


def spec_with(observations):
    scalar = specs.Array((), np.float32)
    return specs.EnvironmentSpec(observations, scalar, scalar, scalar)


def as_lists(sample):
    return [leaf.tolist() for leaf in tree.flatten(sample)]


def test_items_keys_priorities_and_counts_survive(make, feeder, path):
    tables = [
        Table("ranked", sampler="max_priority"),
        Table("twice", sampler="fifo", max_times_sampled=2, max_size=3),
        Table("ratio", samples_per_insert=1, error_buffer=4),
        Table("empty"),
    ]
    replay = make(tables)
    feeder(replay, ["ranked", "twice", "ratio"])(range(4), [1, 7, 2, 3])
    replay.sample(3, "twice")
    replay.sample(5, "ratio")
    best = replay.sample(1, "ranked")
    (path.parent / "notes.txt").write_text("mine")
    replay.save(path)
    assert sorted(file.name for file in path.parent.iterdir()) == ["notes.txt", "replay.zip"]

    restored = make(tables[::-1], restore=path)
    assert as_lists(restored.sample(1, "ranked")) == as_lists(best)
    assert type(restored.sample(1, "ranked").data) is Transition
    restored.update_priorities(best.info.key, [0], "ranked")
    assert restored.sample(1, "ranked").data.action.tolist() == [3]
    assert (restored.can_sample(2, "ratio"), restored.can_sample(3, "ratio")) == (True, False)
    assert restored.size("empty") == 0
    feeder(restored, ["twice", "empty"])([9])
    assert restored.sample(5, "twice").data.action.tolist() == [2, 3, 3, 9, 9]
    assert restored.sample(1, "empty").data.action.tolist() == [9]


@pytest.mark.parametrize("drained", [False, True])
def test_an_empty_replay(make, feeder, path, drained):
    replay = make(Table.queue())
    if drained:
        feeder(replay)([1])
        replay.sample(1)
    replay.save(path)
    restored = make(Table.queue(), restore=path)
    assert restored.size() == 0
    feeder(restored)([2])
    assert restored.sample(1).data.action.tolist() == [2]


def test_prefill_stays_uncounted(make, path):
    table = Table(samples_per_insert=1, error_buffer=2)
    make(table, prefill=[(number,) for number in range(20)]).save(path)
    restored = make(table, restore=path)
    assert (restored.can_insert(2), restored.can_sample(2)) == (True, True)
    assert (restored.can_insert(3), restored.can_sample(3)) == (False, False)


def test_episodes_of_named_tuples_survive_two_saves(make, play, path):
    def observe(number):
        return Pose(np.float32(number), {"z": np.full(2, number)})

    replay = make(Table.queue())
    play(adders.EpisodeAdder(replay, 9), 1, 1, observe)
    replay.save(path)
    replay = make(Table.queue(), restore=path)
    play(adders.EpisodeAdder(replay, 9), 5, 2, observe)
    replay.save(path)
    _, data, mask = make(Table.queue(), restore=path).sample(2)
    assert (type(data), type(data.observation)) == (Step, Pose)
    assert data.observation.x.tolist() == [[1, 2, 0], [5, 6, 7]]
    assert data.observation.y["z"][..., 1].tolist() == [[1, 2, 0], [5, 6, 7]]
    assert mask.tolist() == [[True, True, False], [True, True, True]]


def test_classes_that_cannot_be_imported_come_from_the_signature_or_get_a_stand_in(make, path):
    first, second = (collections.namedtuple("Local", "x") for _ in range(2))
    tables = [Table("a"), Table("b"), Table("c", signature=(first(specs.Array((), int)),))]
    make(tables, prefill={"a": [(first(1),)], "b": [(second(2),)], "c": [(first(3),)]}).save(path)
    restored = make(tables, restore=path)
    values = [restored.sample(1, name).data[0] for name in "abc"]
    assert [value.x.tolist() for value in values] == [[1], [2], [3]]
    assert type(values[2]) is first


def test_pending_inserts(make, route, play, path):
    class Suffixes(adders.BaseAdder):
        def items(self, window):
            steps = list(window.steps) if window.last else []
            return [(adders.Stack(s.action for s in steps[n:]), n, ()) for n in range(len(steps))]

    replay = make(Table.queue(max_size=2))
    adder = Suffixes(replay, None)
    play(adder, 0, 4)
    if route == "reverb":
        with pytest.raises(UsageError, match="full table are pending"):
            replay.save(path)
        assert not path.exists()
    else:
        replay.save(path)
        replay = make(Table.queue(max_size=2), restore=path)
    assert replay.sample(2).data[0].tolist() == [[1, 2, 3, 4], [2, 3, 4, 0]]
    assert as_lists(replay.sample(2).data) == [[[3, 4], [4, 0]], [2, 3]]


def test_changed_settings_are_refused(make, play, path):
    def signature(*shape):
        return adders.NStepTransitionAdder.item_spec(spec_with(specs.Array(shape, np.float32)))

    table = Table(max_size=5, signature=signature())
    replay = make(table)
    play(adders.NStepTransitionAdder(replay, 1, 1.0), 0, 1)
    replay.save(path)
    for change, message in [
        ({"max_size": 6}, "max_size was 5 and is now 6"),
        ({"sampler": "fifo"}, "sampler was uniform and is now fifo"),
        ({"signature": signature(3)}, r"signature.observation was .*\(\).* and is now .*\(3,\)"),
        ({"name": "other"}, r"holds the tables \['priority_table'\], not \['other'\]"),
    ]:
        with pytest.raises(UsageError, match=message):
            make(dataclasses.replace(table, **change), restore=path)


def test_a_damaged_or_missing_file_is_reported(make, feeder, path):
    replay = make(Table())
    feeder(replay)(range(50))
    replay.save(path)
    whole = path.read_bytes()
    flipped = bytearray(whole)
    flipped[whole.rindex(b"\x93NUMPY") + 130] ^= 1
    for content in b"", whole[: len(whole) // 2], whole[:-1], flipped, b"some text":
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"replay\.zip is damaged"):
            make(Table(), restore=path)
    with pytest.raises(FileNotFoundError, match="absent"):
        make(Table(), restore=path.with_name("absent"))


def test_only_the_same_back_end_restores(needs_reverb, path):
    make_replay(Table()).save(path)
    with pytest.raises(UsageError, match="saved by the embedded back end"):
        make_replay(Table(), "reverb", restore=path)


@pytest.mark.parametrize("remover", SELECTIONS)
@pytest.mark.parametrize("sampler", SELECTIONS)
def test_a_restore_changes_no_later_draw(feeder, path, sampler, remover):
    table = Table(
        max_size=20, sampler=sampler, remover=remover, priority_exponent=0.7, max_times_sampled=3
    )

    def work(replay, seed):
        rng, feed, seen = np.random.default_rng(seed), feeder(replay), []
        for start in range(0, 100, 10):
            feed(range(start, start + 10), rng.integers(5, size=10) / 3)
            sample = replay.sample(6)
            replay.update_priorities(sample.info.key, rng.random(6).round(seed + 1))
            replay.mutate_priorities(deletes=sample.info.key[:1])
            seen.append(as_lists(sample))
        return seen

    replay = make_replay(table, seed=1)
    work(replay, 0)
    replay.save(path)
    assert work(make_replay(table, seed=2, restore=path), 1) == work(replay, 1)


def test_a_file_of_format_version_1_opens_whole():
    tables = [
        Table("steps", max_size=3, sampler="prioritized", samples_per_insert=2, error_buffer=20),
        Table.queue("episodes", 2),
        Table("empty"),
    ]
    replay = make_replay(tables, restore=Path(__file__).parents[1] / "data/replay-v1.zip")
    assert [replay.size(table.name) for table in tables] == [3, 2, 0]
    assert (replay.can_sample(26, "steps"), replay.can_sample(27, "steps")) == (True, False)
    info, data = replay.sample(26, "steps")
    assert type(data) is Transition
    assert data.observation["frame"].dtype == np.uint8
    frames = data.observation["frame"][:, 0, 0], data.next_observation["frame"][:, 1, 1]
    assert set(zip(info.key, info.priority, *frames, data.action, data.reward, strict=True)) == {
        (17, 3, 20, 22, 21, 1.5),
        (26, 2, 21, 22, 22, 1),
        (35, 3, 30, 31, 31, 1),
    }
    _, data, mask = replay.sample(2, "episodes")
    assert data.observation["position"].tolist() == [[10, 11, 0], [20, 21, 22]]
    assert mask.tolist() == [[True, True, False], [True, True, True]]
    assert replay.sample(1, "episodes").data.action.tolist() == [[31, 0]]  # It was pending.


def test_a_replay_restores_in_place_and_its_adders_and_datasets_go_on(backend, feeder, path):
    with make_replay(Table.queue(), backend) as replay:
        feed = feeder(replay)(range(4))
        batches, address = iter(replay.dataset(2)), getattr(replay, "server_address", None)
        replay.save(path)
        assert next(batches).data.action.numpy().tolist() == [0, 1]
        feed([4])
        replay.restore(path)
        feed([5, 6])
        actions = [next(batches).data.action.numpy().tolist() for _ in range(3)]
        assert actions == [[0, 1], [2, 3], [5, 6]]
        assert getattr(replay, "server_address", None) == address

        path.write_bytes(b"damaged")
        feed([7])
        with pytest.raises(ValueError, match="damaged"):
            replay.restore(path)
        assert replay.sample(1).data.action.tolist() == [7]
