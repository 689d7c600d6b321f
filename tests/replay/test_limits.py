"""When a table lets items in and out, on both back ends."""

import concurrent.futures
import time

import numpy as np
import pytest

from berus import adders
from berus.replay import Table
from berus.types import Transition

SHORT = 0.3


def actions(replay, count, table=None):
    return replay.sample(count, table).data.action.tolist()


def transitions(numbers):
    observation = np.zeros(2, np.float32)
    return [Transition(observation, number, 0.0, 1.0, observation) for number in numbers]


def test_min_size(make, feeder):
    replay = make(Table(min_size=3), timeout=SHORT)
    with pytest.raises(TimeoutError, match="It holds 0 items"):
        replay.sample(5)
    feed = feeder(replay)(range(2))
    assert not replay.can_sample()
    with pytest.raises(TimeoutError, match=r"of 5: min_size is 3\. It holds 2 items, after 2"):
        replay.sample(5)
    feed([2])
    assert replay.can_sample(5)
    assert len(actions(replay, 5)) == 5


def test_min_size_holds_while_items_leave(make, feeder):
    replay = make(Table(min_size=3, max_times_sampled=1, sampler="fifo"), timeout=SHORT)
    feeder(replay)(range(4))
    with pytest.raises(TimeoutError, match="max_times_sampled is 1"):
        replay.sample(3)
    assert actions(replay, 2) == [0, 1]
    assert not replay.can_sample()


def test_a_table_of_min_size_can_always_give_one_item(make, feeder):
    replay = make(Table(min_size=2, max_times_sampled=2, sampler="max_priority"))
    feeder(replay)([0, 1], [2, 1])
    replay.mutate_priorities(updates={replay.sample(1).info.key[0]: 0})
    assert actions(replay, 1) == [1]
    assert (replay.can_sample(1), replay.can_sample(2)) == (True, False)  # Each has one draw left.


def test_a_queue_gives_each_item_once_and_holds_the_adder_back(make, feeder):
    replay = make(Table.queue(max_size=3), timeout=SHORT)
    feed = feeder(replay)(range(2))
    assert (replay.can_insert(1), replay.can_insert(2)) == (True, False)
    feed([2])
    with pytest.raises(
        TimeoutError, match=r"until 1 more .* 3 items, after 3 inserts and 0 samples"
    ):
        feed([3])
    with pytest.raises(TimeoutError, match="never allow more than 3 at once"):
        replay.sample(4)
    assert actions(replay, 2) == [0, 1]
    with pytest.raises(TimeoutError, match="allow 1 now"):
        replay.sample(2)
    feed([3, 4])
    assert actions(replay, 3) == [2, 3, 4]
    assert replay.size() == 0


def test_an_episodes_last_items_stay_pending(make, play):
    replay = make(Table.queue(max_size=2), timeout=SHORT)
    adder = adders.MonteCarloAdder(replay, 1.0)
    play(adder, 0, 5)
    assert (replay.size(), replay.can_insert()) == (2, False)
    with pytest.raises(TimeoutError, match="cannot take another item"):
        play(adder, 10, 1)
    assert [actions(replay, count) for count in (2, 2, 1)] == [[1, 2], [3, 4], [5]]
    assert not replay.can_sample()


def test_a_long_line_keeps_its_order_and_stays_quiet(make, play, capfd):
    replay = make(Table.queue(max_size=40))
    play(adders.MonteCarloAdder(replay, 1.0), 0, 200)  # The adder is gone before its items enter.
    assert [n for _ in range(5) for n in actions(replay, 40)] == list(range(1, 201))
    assert capfd.readouterr().err == ""


def test_a_fractional_ratio_is_kept(make, feeder):
    replay = make(Table(min_size=10, samples_per_insert=1.9, error_buffer=4))
    feed, draws = feeder(replay), 0
    for number in range(1, 41):
        feed([number])
        while replay.can_sample():
            draws += len(actions(replay, 1))
        assert draws == (0 if number < 10 else int(1.9 * (number - 10) + 4 + 1e-9))


def test_the_ratio_holds_both_sides_back(make, feeder):
    replay = make(Table(min_size=2, samples_per_insert=2, error_buffer=4), timeout=SHORT)
    feed = feeder(replay)(range(4))
    with pytest.raises(TimeoutError, match="until 2 more have been sampled"):
        feed([4])
    assert len(actions(replay, 8)) == 8
    with pytest.raises(TimeoutError, match=r"0 now\. It holds 4 items, after 4 inserts and 8"):
        replay.sample(1)
    assert (replay.can_insert(4), replay.can_insert(5)) == (True, False)


def test_prefill_goes_past_the_ratio(make, feeder):
    table = Table(min_size=2, samples_per_insert=1, error_buffer=2)
    replay = make(table, prefill=transitions(range(100)))
    assert replay.size() == 100
    assert (replay.can_sample(2), replay.can_sample(3)) == (True, False)
    assert (replay.can_insert(2), replay.can_insert(3)) == (True, False)
    feeder(replay)([100])
    assert len(actions(replay, 3)) == 3


def test_prefill_by_table(make):
    tables = [Table("recent", sampler="lifo"), Table.queue("demos", 3), Table("empty")]
    replay = make(
        tables, prefill={"recent": transitions([1, 2]), "demos": iter(transitions([3, 4]))}
    )
    assert actions(replay, 1, "recent") + actions(replay, 2, "demos") == [2, 3, 4]
    assert replay.size("empty") == 0


def test_a_full_table_keeps_the_item_out_of_the_others_too(make, feeder):
    replay = make([Table("all"), Table.queue("queue", 1)], timeout=SHORT)
    feed = feeder(replay, ["all", "queue"])([0])
    with pytest.raises(TimeoutError, match="'queue'"):
        feed([1])
    assert (replay.size("all"), actions(replay, 1, "queue")) == (1, [0])
    feed([1])
    assert (replay.size("all"), actions(replay, 1, "queue")) == (2, [1])


@pytest.fixture
def threads():
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        yield pool


def test_a_waiting_sampler_gets_the_items_of_another_thread(make, feeder, threads):
    replay = make(Table(sampler="fifo", max_times_sampled=1))
    waiting = threads.submit(actions, replay, 3)
    time.sleep(0.1)
    feed = feeder(replay)(range(3))
    assert waiting.result() == [0, 1, 2]
    del feed


def test_a_waiting_adder_goes_on_when_another_thread_samples(make, feeder, threads):
    replay = make(Table.queue(max_size=2))
    waiting = threads.submit(feeder(replay), range(6))
    time.sleep(0.1)
    assert [actions(replay, 2) for _ in range(3)] == [[0, 1], [2, 3], [4, 5]]
    waiting.result()


def test_a_wait_ends_although_another_thread_exists(make, threads):
    replay = make(Table(), timeout=SHORT)
    with pytest.raises(TimeoutError, match="It holds 0 items"):
        threads.submit(replay.sample, 1).result()


def test_threads_pass_every_item_through_a_queue_exactly_once(make, feeder, threads):
    replay = make(Table.queue(max_size=16))
    feeds = [feeder(replay) for _ in range(3)]
    writing = [threads.submit(feed, range(80 * n, 80 * n + 80)) for n, feed in enumerate(feeds)]
    reading = [threads.submit(lambda: [replay.sample(8).data for _ in range(10)]) for _ in range(3)]
    batches = [batch for reader in reading for batch in reader.result()]
    for writer in writing:
        writer.result()
    assert sorted(n for batch in batches for n in batch.action) == list(range(240))
    assert all((batch.next_observation[:, 0] == batch.action).all() for batch in batches)
