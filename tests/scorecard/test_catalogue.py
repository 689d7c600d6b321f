import pytest
from bsuite import sweep

from berus import UsageError
from berus.scorecard.catalogue import ALL_IDS, CATEGORIES, EXPERIMENTS, QUICK_IDS, select


def test_the_table_is_bsuites():
    assert sorted(ALL_IDS) == sorted(sweep.SWEEP)
    assert {c: set(select([c])) for c in CATEGORIES} == {c: set(i) for c, i in sweep.TAGS.items()}
    for experiment in EXPERIMENTS.values():
        for bsuite_id in experiment.ids:
            assert experiment.episodes == sweep.EPISODES[bsuite_id]
            if experiment.setting not in (None, "optimal_horizon"):
                setting = sweep.SETTINGS[bsuite_id][experiment.setting]
                assert experiment.value_of(bsuite_id) == setting


def test_quick_has_ids_of_different_difficulty_for_each_experiment():
    assert len(set(QUICK_IDS) & set(ALL_IDS)) == 65
    for experiment in EXPERIMENTS.values():
        levels = {experiment.value_of(bsuite_id) for bsuite_id in experiment.quick_ids}
        assert len(experiment.quick_ids) == (2 if "cartpole" in experiment.name else 3)
        assert len(levels) == (len(experiment.quick_ids) if experiment.setting else 1)


def test_selectors_keep_their_order_and_name_each_id_once():
    ids = select(["catch/3", "memory", "memory_len/0", "catch"])
    assert ids[:2] == ["catch/3", "memory_len/0"]
    assert len(ids) == 23 + 17 + 20


@pytest.mark.parametrize(
    ("selector", "nearest"),
    [("cach/0", "catch/0"), ("catch/20", "catch/19"), ("memroy", "memory"), ("quik", "quick")],
)
def test_an_unknown_selector_gets_the_nearest_choice(selector, nearest):
    with pytest.raises(UsageError, match=f"Did you mean '{nearest}'"):
        select([selector])
