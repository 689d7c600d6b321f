"""`make_reverb_dataset` with several tables and `postprocess`, and `NumpyIterator`."""

import collections

import numpy as np
import pytest
import tensorflow as tf

from berus import UsageError, adders, specs
from berus.replay import NumpyIterator, Sample, Table, make_replay, make_reverb_dataset
from berus.replay.mixture import Mixture

SCALAR = specs.Array((), np.float32)
SPEC = specs.EnvironmentSpec(specs.Array((2,), np.float32), specs.Array((), int), SCALAR, SCALAR)
SIGNATURE = adders.NStepTransitionAdder.item_spec(SPEC)


def test_each_item_picks_its_table_by_weight(needs_reverb, feeder):
    tables = [Table(name, signature=SIGNATURE) for name in ("online", "demos", "empty")]
    with make_replay(tables, "reverb") as replay:
        feeder(replay, ["online"])([1]).adder.close()
        feeder(replay, ["demos"])([2, 2]).adder.close()
        weights = {"online": 3, "demos": 1.0, "empty": 0}
        dataset = make_reverb_dataset(replay.server_address, 2000, table=weights)
        assert dataset.element_spec.data.action.shape == [2000]
        info, data = next(NumpyIterator(dataset))
    for half in np.split(data.action, 2):
        assert np.mean(half == 1) == pytest.approx(0.75, abs=0.08)
    assert data.action.tolist() == data.next_observation[:, 1].tolist() == info.table_size.tolist()


def test_mixed_episodes_are_padded_and_no_item_is_drawn_ahead(needs_reverb, play):
    signature = adders.EpisodeAdder.item_spec(SPEC._replace(observations=SCALAR))
    with make_replay([Table(n, signature=signature) for n in "ab"], "reverb") as replay:
        for name, actions in ("a", 1), ("b", 2):
            play(adders.EpisodeAdder(replay, 9, priority_fns={name: None}), 5, actions)
        dataset = make_reverb_dataset(replay.server_address, 40, table={"a": 1, "b": 1})
        _, data, mask = next(NumpyIterator(dataset))
        assert replay.limiter("a").samples + replay.limiter("b").samples == 40
    rows = {tuple(row) for row in np.hstack([data.observation, mask]).tolist()}
    assert rows == {(5, 6, 0, 1, 1, 0), (5, 6, 7, 1, 1, 1)}


def test_a_batch_that_has_to_wait_keeps_what_it_has_drawn():
    drawn, refusals = collections.Counter(), [TimeoutError, TimeoutError]

    def sample(count, table, seconds):
        if table == "late" and refusals:
            raise refusals.pop()
        drawn[table] += count
        return [np.full(count, len(table))]

    mixture = Mixture(sample, {"early": 1, "late": 1}, 100)
    for _ in range(2):
        with pytest.raises(TimeoutError):
            mixture(0)
    assert collections.Counter(mixture(0)[0].tolist()) == {5: drawn["early"], 4: drawn["late"]}


@pytest.mark.parametrize(("batch_size", "expected", "left"), [(None, 2, 3), (2, [2, 4], 2)])
def test_postprocess_gets_single_items(needs_reverb, feeder, batch_size, expected, left):
    def summed(sample):
        return Sample(sample.info, tf.reduce_sum(sample.data.next_observation))

    with make_replay(Table.queue(signature=SIGNATURE), "reverb") as replay:
        feeder(replay)([1, 2, 3, 4]).adder.close()
        dataset = make_reverb_dataset(replay.server_address, batch_size, postprocess=summed)
        assert dataset.element_spec.data.shape == np.shape(expected)
        assert next(NumpyIterator(dataset)).data.tolist() == expected
        assert replay.size() == left


def test_tables_that_cannot_be_mixed_are_named(needs_reverb):
    wide = SIGNATURE._replace(reward=specs.Array((), np.float64))
    tables = [Table("a", signature=SIGNATURE), Table("b", signature=wide)]
    with make_replay(tables, "reverb") as replay:
        for table, message in [
            ({"a": 1, "b": 1}, r"item.reward is float32 of shape \(\) in 'a' and float64"),
            ({"a": 1, "c": 1}, "Unknown table 'c'"),
            ({"a": 1, "b": -1}, "The weight of table 'b' is -1"),
            ({"a": 0}, "at least one weight must be above 0"),
            (["a", "b"], "a dict of weights"),
        ]:
            with pytest.raises(UsageError, match=message):
                make_reverb_dataset(replay.server_address, table=table)


def test_the_numpy_iterator_keeps_nests_and_ends():
    elements = list(NumpyIterator(tf.data.Dataset.from_tensor_slices({"a": ([1, 2], [3, 4])})))
    assert elements == [{"a": (1, 3)}, {"a": (2, 4)}]
    assert type(elements[0]["a"][0]) is np.ndarray
