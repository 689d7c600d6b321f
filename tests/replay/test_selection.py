"""Which items a table gives and evicts, on both back ends."""

import collections

import numpy as np
import pytest

from berus.replay import Sample, Table
from berus.types import Transition

PRIORITIES = [2, 5, 1, 5, 3, 1]


def actions(replay, count, table=None):
    return replay.sample(count, table).data.action.tolist()


def keys_by_action(replay, count=500):
    info, data = replay.sample(count)
    return dict(zip(data.action.tolist(), info.key.tolist(), strict=True))


def assert_distribution(drawn, expected):
    """Allows six standard deviations, since Reverb cannot be seeded."""
    counts = collections.Counter(drawn)
    assert set(counts) == {action for action, share in expected.items() if share}
    for action, share in expected.items():
        mean = len(drawn) * share
        assert abs(counts[action] - mean) <= 6 * np.sqrt(mean * (1 - share))


def test_a_batch_has_the_items_structure_and_reverbs_info(make, feeder):
    replay = make(Table())
    feeder(replay)([7], [2.5])
    sample = replay.sample(3)
    assert type(sample) is Sample
    assert type(sample.data) is Transition
    assert sample.data.next_observation.tolist() == [[7, 7]] * 3
    assert sample.data.next_observation.dtype == np.float32
    assert sample.data.extras == ()
    assert [field.dtype for field in sample.info] == ["uint64", "float64", "int64", "float64"]
    assert [field.tolist() for field in sample.info[1:]] == [[1] * 3, [1] * 3, [2.5] * 3]


def test_changing_a_batch_leaves_the_table_alone(make, feeder):
    replay = make(Table())
    feeder(replay)([7])
    info, data = replay.sample(1)
    for array in (*info, *data[:5]):
        array[...] = 0
    info, data = replay.sample(1)
    assert (info.priority.tolist(), data.next_observation.tolist()) == ([1], [[7, 7]])


@pytest.mark.parametrize(
    ("sampler", "order"),
    [
        ("fifo", [0, 1, 2, 3, 4, 5]),
        ("lifo", [5, 4, 3, 2, 1, 0]),
        ("min_priority", [2, 5, 0, 4, 1, 3]),
        ("max_priority", [1, 3, 4, 0, 2, 5]),
    ],
)
def test_ordered_samplers(make, feeder, sampler, order):
    replay = make([Table("once", sampler=sampler, max_times_sampled=1), Table(sampler=sampler)])
    feeder(replay, ["once", "priority_table"])(range(6), PRIORITIES)
    info, data = replay.sample(6, "once")
    assert data.action.tolist() == order
    assert info.probability.tolist() == [1] * 6
    assert info.table_size.tolist() == [6, 5, 4, 3, 2, 1]
    assert actions(replay, 3) == [order[0]] * 3


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({"sampler": "uniform"}, [1 / 4] * 4),
        ({"sampler": "prioritized"}, [1 / 14, 4 / 14, 0, 9 / 14]),
        ({"sampler": "prioritized", "priority_exponent": 0.5}, [1 / 6, 2 / 6, 0, 3 / 6]),
        ({"sampler": "prioritized", "priority_exponent": 0}, [1 / 3, 1 / 3, 0, 1 / 3]),
    ],
)
def test_random_samplers(make, feeder, settings, shares):
    replay = make(Table(**settings), seed=0)
    feeder(replay)(range(4), [1, 4, 0, 9])
    info, data = replay.sample(4000)
    assert_distribution(data.action.tolist(), dict(enumerate(shares)))
    np.testing.assert_allclose(info.probability, np.take(shares, data.action))
    assert info.priority.tolist() == np.take([1, 4, 0, 9], data.action).tolist()


def test_draws_are_uniform_when_every_priority_is_zero(make, feeder):
    replay = make(Table(sampler="prioritized"), seed=0)
    feeder(replay)(range(2), [0, 0])
    info, data = replay.sample(500)
    assert_distribution(data.action.tolist(), {0: 0.5, 1: 0.5})
    assert set(info.probability) == {0.5}


@pytest.mark.parametrize(
    ("remover", "left"),
    [
        ("fifo", [3, 4, 5]),
        ("lifo", [0, 1, 2]),
        ("min_priority", [1, 3, 4]),
        ("max_priority", [0, 2, 5]),
    ],
)
def test_ordered_removers(make, feeder, remover, left):
    replay = make(Table(max_size=3, remover=remover, sampler="fifo", max_times_sampled=1))
    feeder(replay)(range(6), PRIORITIES)
    assert replay.size() == 3
    assert actions(replay, 3) == left


@pytest.mark.parametrize(("remover", "first_stays"), [("uniform", 1 / 2), ("prioritized", 9 / 10)])
def test_random_removers(make, feeder, remover, first_stays):
    replay = make(Table(max_size=1, remover=remover, max_times_sampled=1), seed=0)
    feed, left = feeder(replay), []
    for _ in range(120):
        feed([0, 1], [1, 9])
        left += actions(replay, 1)
    assert abs(left.count(0) - 120 * first_stays) < 6 * np.sqrt(
        120 * first_stays * (1 - first_stays)
    )


def test_an_item_leaves_after_max_times_sampled(make, feeder):
    replay = make(Table(sampler="fifo", max_times_sampled=2))
    feeder(replay)(range(3))
    assert actions(replay, 3) == [0, 0, 1]
    assert (replay.size(), replay.can_sample(3), replay.can_sample(4)) == (2, True, False)
    assert actions(replay, 3) == [1, 2, 2]
    assert replay.size() == 0


def test_priority_updates_change_the_draws(make, feeder):
    replay = make(Table(sampler="prioritized"), seed=0)
    feeder(replay)(range(3))
    keys = keys_by_action(replay)
    replay.update_priorities([keys[0], keys[1], keys[0]], [100, 0, 3])  # The last duplicate wins.
    info, data = replay.sample(1000)
    assert_distribution(data.action.tolist(), {0: 3 / 4, 1: 0, 2: 1 / 4})
    assert set(zip(info.priority, info.probability, strict=True)) == {(3, 0.75), (1, 0.25)}
    replay.mutate_priorities("priority_table", updates={keys[0]: 0, keys[1]: 1, keys[2]: 0})
    assert set(actions(replay, 50)) == {1}


def test_priority_updates_reach_the_remover(make, feeder):
    replay = make(Table(max_size=3, remover="min_priority"), seed=0)
    feed = feeder(replay)(range(3), [1, 2, 3])
    replay.mutate_priorities(updates={keys_by_action(replay)[2]: 0.5})
    feed([3], [1])
    assert set(keys_by_action(replay)) == {0, 1, 3}


def test_an_evicted_key_does_not_touch_the_item_that_took_its_place(make, feeder):
    replay = make(Table(max_size=2, sampler="prioritized"), seed=0)
    feed = feeder(replay)(range(2))
    stale = [*keys_by_action(replay).values(), 0, 2**64 - 1]
    feed(range(2, 8))
    replay.mutate_priorities(updates=dict.fromkeys(stale, 50), deletes=stale)
    assert set(replay.sample(100).info.priority) == {1}
    assert replay.size() == 2


def test_deletes(make, feeder):
    replay = make(Table(max_size=4), seed=0)
    feed = feeder(replay)(range(4))
    keys = keys_by_action(replay)
    replay.mutate_priorities(updates={keys[1]: 2}, deletes=[keys[1], keys[3], keys[1]])
    assert set(keys_by_action(replay)) == {0, 2}
    feed([4, 5, 6])
    assert set(keys_by_action(replay)) == {2, 4, 5, 6}


def test_zero_priorities_are_never_drawn_after_much_churn(make, feeder):
    rng = np.random.default_rng(0)
    replay = make(Table(max_size=100, sampler="prioritized"), seed=0)
    feed = feeder(replay)
    for start in range(0, 1000, 25):
        feed(range(start, start + 25), 10.0 ** rng.uniform(-3, 3, 25))
        replay.update_priorities(replay.sample(64).info.key, 10.0 ** rng.uniform(-3, 3, 64))
    feed(range(100))
    keys = keys_by_action(replay, 4000)
    replay.mutate_priorities(updates={key: 1e-3 * (n in (3, 96)) for n, key in keys.items()})
    assert_distribution(actions(replay, 4000), {3: 0.5, 96: 0.5})


def test_bad_updates_are_refused_whole(make, feeder):
    replay = make(Table(sampler="prioritized"))
    feed = feeder(replay)([1])
    key = replay.sample(1).info.key[0]
    for bad in -1.0, np.inf, np.nan, None:
        with pytest.raises(
            ValueError, match=r"priority for table 'priority_table' is (-1|inf|nan)"
        ):
            replay.update_priorities([key, key], [5, bad])
        with pytest.raises(ValueError, match="finite number, 0 or more"):
            feed([2], [bad])
    with pytest.raises(ValueError, match="1 keys but 2 priorities"):
        replay.update_priorities([key], [1, 2])
    for keys in np.array([key], float), [float(key)], ["key"], [2**64]:
        with pytest.raises(ValueError, match="Keys must be the integers"):
            replay.update_priorities(keys, [5])
    replay.update_priorities([], [])
    assert (replay.size(), replay.sample(1).info.priority.tolist()) == (1, [1])


def test_updates_take_arrays_of_any_shape(make, feeder):
    replay = make(Table())
    feeder(replay)([1])
    keys = replay.sample(4).info.key.reshape(2, 2)
    replay.update_priorities(keys, np.full((2, 2), 3, np.float32))
    assert replay.sample(1).info.priority.tolist() == [3]
    replay.update_priorities(keys.tolist(), [[4, 4], [4, 4]])
    assert replay.sample(1).info.priority.tolist() == [4]


def test_a_large_batch_is_whole_and_in_order(make, feeder):
    queue = make(Table.queue(max_size=400))
    feeder(queue)(range(301))
    assert queue.sample(300).data.action.tolist() == list(range(300))
    assert queue.size() == 1
