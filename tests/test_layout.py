import collections
import json

import numpy as np
import pytest
import tree
from dm_env.specs import Array
from hypothesis import given, settings
from hypothesis import strategies as st

from berus.errors import Mismatch
from berus.layout import MAX_DEPTH, Layout, spec_from_json, spec_to_json

Pair = collections.namedtuple("Pair", ["left", "right"])

DTYPES = [bool, np.uint8, np.int32, np.int64, np.uint64, np.float16, np.float32, np.float64]
LEAVES = st.builds(
    np.full, st.sampled_from([(), (0,), (2,), (1, 3)]), st.integers(0, 99), st.sampled_from(DTYPES)
)
NESTS = st.recursive(
    LEAVES,
    lambda inner: (
        st.dictionaries(st.sampled_from("zab"), inner)
        | st.dictionaries(st.integers(0, 11), inner, max_size=3)
        | st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.builds(Pair, inner, inner)
    ),
    max_leaves=6,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(NESTS)
def test_packs_and_unpacks_as_dm_tree_does(nest):
    layout = Layout.of_value(nest)
    leaves = layout.pack(nest)
    for packed, restored, original in zip(
        leaves, tree.flatten(layout.arrays(leaves)), tree.flatten(nest), strict=True
    ):
        assert not np.shares_memory(packed, original)
        np.testing.assert_array_equal(restored, original, strict=True)
    tree.assert_same_structure(layout.unpack(leaves), nest)
    assert layout.nbytes == sum(leaf.nbytes for leaf in tree.flatten(nest))
    assert (
        Layout.of_spec(spec_from_json(json.loads(json.dumps(spec_to_json(layout.spec))))) is layout
    )


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize(
    ("value", "dtype", "fits"),
    [
        (255, np.uint8, True),
        (256, np.uint8, False),
        (-1, np.uint64, False),
        (2**63, np.uint64, True),
        (2**63, np.int64, False),
        (2.0**63, np.int64, False),
        (2**53 + 1, np.int64, True),
        (10**400, np.float64, False),
        (3.0, np.int32, True),
        (3.5, np.int32, False),
        (np.nan, np.int32, False),
        (1, bool, True),
        (2, bool, False),
        (True, np.float32, True),
        (0.1, np.float32, True),
        (np.nan, np.float32, True),
        (-np.inf, np.float32, True),
        (1e39, np.float32, False),
        (70_000, np.float16, False),
        ("3", np.int32, False),
        (1j, np.float32, False),
        (None, np.float32, False),
    ],
    ids=lambda value: str(value)[:24],
)
@pytest.mark.filterwarnings("error")
def test_floats_may_round_and_nothing_else_may_change(value, dtype, fits, shape):
    layout, given_value = Layout.of_spec(Array(shape, dtype)), [value] * 2 if shape else value
    if fits:
        stored = layout.arrays(layout.pack(given_value))
        np.testing.assert_array_equal(stored, np.full(shape, value, dtype), strict=True)
    else:
        with pytest.raises(Mismatch):
            layout.pack(given_value)


def test_an_error_gives_the_path_what_came_and_what_was_expected():
    layout = Layout.of_value({"arm": Pair(0, [np.zeros(3)]), "time": 0})
    assert layout.paths() == ["['arm'].left", "['arm'].right[0]", "['time']"]
    with pytest.raises(Mismatch) as caught:
        layout.pack({"arm": (0, [np.zeros(4)]), "time": 0})
    assert str(caught.value) == "['arm'].right[0] has shape (4,); expected (3,)."


def test_a_named_tuple_with_its_fields_in_another_order_is_refused():
    swapped = collections.namedtuple("Pair", ["right", "left"])
    with pytest.raises(Mismatch, match=r"is Pair\(right, left\); expected Pair\(left, right\)"):
        Layout.of_value(Pair(0, 0)).pack(swapped(0, 0))


def test_nests_that_cannot_be_laid_out():
    endless = []
    endless.append(endless)
    with pytest.raises(Mismatch, match=f"more than {MAX_DEPTH} levels"):
        Layout.of_value(endless)
    with pytest.raises(Mismatch, match=r"\['a'\] is a dict with keys 'x', 1; .* one sortable type"):
        Layout.of_value({"a": {1: 0, "x": 0}})
    with pytest.raises(Mismatch, match=r"\['a'\] is 'north'; .* uint8 array"):
        Layout.of_value({"a": "north"})
    with pytest.raises(Mismatch, match=r"\['a'\] is 3; expected a spec"):
        Layout.of_spec({"a": 3})
