"""Descriptions that cannot work are refused before any back end sees them."""

import importlib.util

import pytest

from berus import specs
from berus.errors import UsageError
from berus.replay import Table, make_replay


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": ""}, "must be some text"),
        ({"max_size": 0}, "max_size is 0"),
        ({"max_size": 2.5}, "whole number"),
        ({"sampler": "prioritised"}, "Did you mean 'prioritized'"),
        ({"priority_exponent": -1}, "at least 0"),
        ({"max_size": 5, "min_size": 6}, "could never be sampled"),
        ({"samples_per_insert": 2}, "must be given together"),
        ({"samples_per_insert": 4, "error_buffer": 3}, "must be at least 4"),
        ({"samples_per_insert": 4, "error_buffer": 8, "max_times_sampled": 3}, "only 3 times"),
        ({"block_when_full": True}, "needs max_times_sampled=1"),
        ({"signature": {"a": 3}}, r"\['a'\] .* a spec"),
    ],
)
def test_impossible_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        Table(**settings)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tables": []}, "one or more"),
        ({"tables": "table"}, "one or more"),
        ({"tables": [Table("a"), Table("a")]}, "Two tables are named 'a'"),
        ({"tables": Table(signature=specs.Array((), float))}, "named tuple, tuple or dict"),
        ({"tables": Table(), "backend": "embeded"}, "Did you mean 'embedded'"),
        ({"tables": Table(), "seed": -1}, "seed is -1"),
    ],
)
def test_impossible_replays(arguments, message):
    with pytest.raises(ValueError, match=message):
        make_replay(**arguments)


def test_asking_for_an_absent_reverb_says_what_to_do(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"not installed\. (Install it|It has wheels only)"):
        make_replay(Table(), "reverb")
