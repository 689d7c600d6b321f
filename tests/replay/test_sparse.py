"""The embedded table stores rows that are mostly zeros as entries, and nobody can tell."""

import dm_env
import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from berus import adders, replay

NUMBERS = st.sampled_from([1.0, -2.0, -0.0, np.nan, np.inf])
ROWS = st.dictionaries(st.integers(0, 79), NUMBERS, max_size=7)


def frame(entries, shape=(8, 10), dtype=np.float32):
    array = np.zeros(shape, dtype)
    for place, value in entries.items():
        array.flat[place] = value
    return array


def write(adder, observations):
    adder.add_first(dm_env.restart(observations[0]))
    for action, observation in enumerate(observations[1:]):
        adder.add(action, dm_env.transition(0.0, observation))


@hypothesis.settings(derandomize=True, deadline=None, max_examples=60)
@hypothesis.given(st.lists(ROWS, min_size=2, max_size=12), st.sampled_from(["f2", "f4", "f8", "?"]))
def test_every_bit_comes_back_also_from_a_file(tmp_path_factory, rows, dtype):
    frames, path = [frame(row, dtype=dtype) for row in rows], tmp_path_factory.mktemp("r") / "r"
    tables = replay.make_replay(replay.Table(max_size=5), seed=0)
    write(adders.NStepTransitionAdder(tables, 1, 1.0), [{"a": f, "b": 3} for f in frames])
    tables.save(path)
    for source in tables, replay.make_replay(replay.Table(max_size=5), restore=path):
        batch = source.sample(20).data
        for field, offset in (batch.observation, 0), (batch.next_observation, 1):
            assert field["a"].tobytes() == np.stack(frames)[batch.action + offset].tobytes()


def test_sequences_are_padded_with_zeros():
    tables = replay.make_replay(replay.Table(max_size=5))
    adder = adders.SequenceAdder(tables, 4, 4)
    adder.add_first(dm_env.restart(frame({0: 5})))
    adder.add(0, dm_env.termination(0.0, frame({3: 1, 79: 2})))
    expected = [frame({0: 5}), frame({3: 1, 79: 2}), frame({}), frame({})]
    np.testing.assert_array_equal(tables.sample(2).data.observation, [expected] * 2)


@pytest.mark.parametrize(
    ("set_numbers", "least", "most"), [(1, 0, 0.2e6), (64, 0.5e6, 0.7e6), (65, 10e6, 11e6)]
)
def test_the_data_decide_how_much_room_a_row_takes(tmp_path, set_numbers, least, most):
    tables = replay.make_replay(replay.Table(max_size=1000))
    frames = [
        frame({n + k: 100 * n + k + 1 for k in range(set_numbers)}, (50, 50)) for n in range(1001)
    ]
    write(adders.NStepTransitionAdder(tables, 1, 1.0), frames)
    tables.save(tmp_path / "replay")
    assert least < (tmp_path / "replay").stat().st_size < most
