from pathlib import Path

import pytest

from berus import UsageError
from berus.experiments.run_folder import FolderLock
from berus.experiments.sweep_plan import Shard, plan_items, plan_runs
from berus.scorecard.catalogue import ALL_IDS


def test_the_longest_jobs_come_first():
    items = plan_items([None], ["bandit/0", "deep_sea/0", "catch/0", "deep_sea/20"], Shard())
    assert [item.bsuite_id for item in items] == [
        "deep_sea/20",
        "deep_sea/0",
        "catch/0",
        "bandit/0",
    ]


@pytest.mark.parametrize("first", [0, 1])
def test_shards_share_out_the_work_evenly(first):
    shards = [plan_items([None] * 2, ALL_IDS, Shard.of(f"{first + i}/7")) for i in range(7)]
    assert sorted(item for shard in shards for item in shard) == sorted(
        plan_items([None] * 2, reversed(ALL_IDS), Shard())
    )
    loads = [sum(item.expected_steps for item in shard) for shard in shards]
    assert max(loads) < 1.05 * min(loads)


def test_any_grid_value_gets_a_folder_of_its_own_inside_out():
    runs = plan_runs(Path("out"), None, None, {}, {"x": ["../a", "..\\a", [64, 64]]})
    assert [run.folder.parts for run in runs] == [
        ("out", "x=.._a_1,seed=0"),
        ("out", "x=.._a_2,seed=0"),
        ("out", "x=64_64_3,seed=0"),
    ]


@pytest.mark.parametrize(
    ("first", "second", "fits"),
    [
        ((0, 1), (0, 1), False),
        ((0, 2), (1, 2), True),
        ((0, 2), (0, 1), False),
        ((0, 2), (1, 3), False),
    ],
)
def test_only_different_shards_of_one_split_share_a_folder(tmp_path, first, second, fits):
    def claim():
        with FolderLock(tmp_path, *second):
            pass

    with FolderLock(tmp_path, *first):
        if fits:
            claim()
        else:
            with pytest.raises(UsageError, match="in use"):
                claim()
    claim()
