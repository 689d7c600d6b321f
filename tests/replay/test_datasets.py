"""Batches as a `tf.data.Dataset`, on both back ends."""

import gc
import threading

import numpy as np
import psutil
import pytest
import tensorflow as tf

from berus import adders, specs
from berus.replay import Table, make_replay, make_reverb_dataset
from berus.types import Transition

SCALAR = specs.Array((), np.float32)
SPEC = specs.EnvironmentSpec(specs.Array((2,), np.float32), specs.Array((), int), SCALAR, SCALAR)
SIGNATURE = adders.NStepTransitionAdder.item_spec(SPEC)


def test_a_dataset_draws_only_what_is_asked_of_it(make, feeder):
    replay = make(Table.queue(signature=SIGNATURE), timeout=0.5)
    dataset = replay.dataset(2)
    assert type(dataset.element_spec.data) is Transition
    assert dataset.element_spec.data.observation == tf.TensorSpec([2, 2], tf.float32)
    batches = iter(dataset)
    feed = feeder(replay)(range(5))
    assert next(batches).data.action.numpy().tolist() == [0, 1]
    assert replay.size() == 3
    assert next(batches).info.table_size.numpy().tolist() == [3, 2]
    with pytest.raises(tf.errors.UnknownError, match="cannot give a batch of 2"):
        next(batches)
    feed([5])
    assert next(batches).data.action.numpy().tolist() == [4, 5]


@pytest.mark.long
def test_a_dataset_waits_until_the_batch_comes(make, feeder):
    replay = make(Table.queue(signature=SIGNATURE), timeout=60)
    late = threading.Timer(1, feeder(replay), [[7]])
    batches = iter(replay.dataset(1))
    late.start()
    assert next(batches).data.action.numpy().tolist() == [7]
    late.join()


@pytest.mark.long
def test_dropped_datasets_leave_no_threads(feeder):
    replay = make_replay(Table())
    feeder(replay)([1])

    def threads_after(datasets):
        for _ in range(datasets):
            next(iter(replay.dataset(1)))
            gc.collect()
        return psutil.Process().num_threads()

    before = threads_after(2)
    assert threads_after(8) < before + 4


def test_a_learner_step_in_a_tf_function(make, feeder):
    replay = make(Table(sampler="max_priority"))
    feeder(replay)([4, 6], [2, 1])
    batches = iter(replay.dataset(3))

    @tf.function
    def step():
        info, data = next(batches)
        return info.key, tf.reduce_sum(data.next_observation)

    keys, total = step()
    assert total == 24
    replay.update_priorities(keys, tf.zeros(3))
    assert step()[1] == 36


def test_padded_batches_of_nests(make, play):
    replay = make(Table.queue())
    adder = adders.EpisodeAdder(replay, 9)
    for first, actions in (1, 1), (5, 2):
        play(adder, first, actions, lambda number: {"a": [number, -number]})
    _, data, mask = next(iter(replay.dataset(2)))
    assert data.observation["a"][1].numpy().tolist() == [[-1, -2, 0], [-5, -6, -7]]
    assert mask.numpy().tolist() == [[True, True, False], [True, True, True]]


def test_unknown_shapes_ask_for_a_signature(make):
    with pytest.raises(ValueError, match="Give it a signature"):
        make(Table()).dataset(2)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [0, 1]), ({"batch_size": 2, "prefetch_size": 1}, [[0, 1], [2, 3]])],
)
def test_make_reverb_dataset(needs_reverb, feeder, options, expected):
    with make_replay(Table.queue("steps", signature=SIGNATURE), "reverb") as replay:
        feeder(replay, ["steps"])(range(10)).adder.close()
        batches = iter(make_reverb_dataset(replay.server_address, table="steps", **options))
        step = tf.function(lambda: next(batches).data.action)
        assert [step().numpy().tolist() for _ in range(2)] == expected
        batches = step = None
        gc.collect()  # Stops the prefetching while the server still answers.
