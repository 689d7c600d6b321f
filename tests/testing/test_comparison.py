import numpy as np
import pytest

from berus import UsageError
from berus.adders import Episode, ItemList, NStepTransitionAdder
from berus.replay import Table, make_replay
from berus.testing import (
    assert_adder_writes,
    assert_items_equal,
    collect_items,
    drain,
    make_episode,
    make_trajectory,
)
from berus.types import Step, Transition

ITEM = Transition({"eye": np.arange(3)}, np.int32(1), np.float32(0.1), np.float32(1), ())


def one_step(client):
    return NStepTransitionAdder(client, 1, 1.0)


def test_a_failure_gives_the_item_the_field_and_both_values(berus_backend):
    expected = [Transition(1.0, 101, 10.0, 1.0, 2.0), Transition(2.0, 102, 25.0, 0.0, 3.0)]
    with pytest.raises(AssertionError) as caught:
        assert_adder_writes(one_step, make_episode(2), expected, backend=berus_backend)
    assert str(caught.value).splitlines() == [
        "items[1].reward differs.",
        "  got:      20. (float32)",
        "  expected: 25.",
        "The whole of items[1]:",
        "  observation = 2. (float32)",
        "  action = 102 (int32)",
        "  reward = 20. (float32)",
        "  discount = 0. (float32)",
        "  next_observation = 3. (float32)",
    ]


@pytest.mark.parametrize("expected", [ITEM, ({"eye": [0, 1, 2]}, 1, 0.1, 1.0, (), ())])
def test_equal_items(expected):
    assert_items_equal([ITEM], [expected])


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        ([ITEM._replace(observation={"eye": [0, 1, 5]})], r"\['eye'\] differs first at \[2\]: 2 "),
        ([ITEM._replace(observation={"eye": 0})], r"has shape \(3,\); expected \(\)"),
        ([ITEM._replace(observation={"ear": 0})], "keys 'eye'; expected a dict with keys 'ear'"),
        ([ITEM._replace(observation=np.arange(3))], "is a dict .*; expected a single value"),
        ([ITEM._replace(action=np.int64(1))], "action has dtype int32; expected int64"),
        ([ITEM._replace(action=1.0)], "action has dtype int32; expected floats"),
        ([ITEM._replace(action=None)], "action has dtype int32; expected None"),
        ([ITEM._replace(reward=np.nan)], "reward differs"),
        ([ITEM._replace(reward=0.10001)], "reward differs"),
        ([Step(*ITEM)], r"is Transition\(.*expected Step\("),
        ([], r"Got 1 items; expected 0. The first that was not expected is items\[0\]"),
        ([ITEM, ITEM], r"missing is items\[1\]:\n  observation\['eye'\] = \[0, 1, 2\]"),
    ],
)
def test_each_kind_of_difference(expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_items_equal([ITEM], expected)


def test_one_episode_or_several_from_either_builder():
    pair = make_trajectory([1, 2, 3])
    given = [pair, Episode(*pair), [pair, pair], (pair, pair), iter([pair]), []]
    assert [len(collect_items(one_step, each)) for each in given] == [2, 2, 4, 4, 2, 0]


def test_mistakes_in_using_the_kit():
    with pytest.raises(UsageError, match="lambda client"):
        collect_items(one_step(ItemList()), make_episode(1))
    replay = make_replay(Table(max_size=9))
    make_episode(2).feed(one_step(replay))
    with pytest.raises(UsageError, match=r"Table\.queue"):
        drain(replay)
