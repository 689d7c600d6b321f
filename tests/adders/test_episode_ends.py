import dm_env
import numpy as np
import pytest

from berus import specs
from berus.adders import (
    EpisodeAdder,
    MonteCarloAdder,
    NStepTransitionAdder,
    RowKind,
    SequenceAdder,
)
from berus.replay import Table, make_replay
from berus.testing import assert_items_equal, make_episode
from berus.types import MonteCarloTransition, Step, Transition


def feed(adder, *episodes):
    for episode in episodes:
        episode.feed(adder)


def start(adder, episode, count):
    adder.add_first(episode.first)
    for step in episode.steps[:count]:
        adder.add(*step)


def observations(items):
    return [item.observation.tolist() for item in items]


@pytest.mark.parametrize(
    ("end", "tail"),
    [
        ("ZERO_PAD", [[7, 8, 0, 0], [21, 22, 0, 0]]),
        ("TRUNCATE", [[7, 8], [21, 22]]),
        ("WRITE", [[5, 6, 7, 8]]),
        ("CONTINUE", [[7, 8, 21, 22]]),
    ],
)
def test_the_tail_of_a_sequence(queue, end, tail):
    client, read = queue()
    adder = SequenceAdder(client, 4, 3, end_of_episode_behavior=end)
    feed(adder, make_episode(7), make_episode(1, start=21))
    assert observations(read()) == [[1, 2, 3, 4], [4, 5, 6, 7], *tail]


@pytest.mark.parametrize("end", ["ZERO_PAD", "TRUNCATE"])
def test_no_item_is_all_padding(queue, end):
    client, read = queue()
    feed(SequenceAdder(client, 2, 5, end_of_episode_behavior=end), make_episode(2))
    assert observations(read()) == [[1, 2]]


def test_the_mask_keeps_the_terminal_step_whatever_the_padding(queue):
    losses = []
    for padding_fn in (np.zeros, lambda shape, dtype: np.full(shape, 77, dtype)):
        client, read = queue()
        feed(EpisodeAdder(client, 5, padding_fn=padding_fn, mask=True), make_episode(2))
        (item,) = read()
        assert item.mask.tolist() == [1, 1, 2, 0, 0]
        assert item.start_of_episode.tolist() == [True, False, False, False, False]
        targets = item.reward[:-1] + item.discount[:-1] * item.observation[1:]
        losses.append(targets[item.mask[:-1] == RowKind.TRANSITION].sum())
    assert losses == [(10 + 2) + 20] * 2


def test_an_n_step_window_stops_at_a_time_limit(queue):
    client, read = queue()
    adder = NStepTransitionAdder(client, 3, 0.5, short_items_at_start=False)
    feed(adder, make_episode(2, truncated=True), make_episode(1, start=7))
    expected = [
        Transition(1.0, 101, 20.0, 0.5, 3.0),
        Transition(2.0, 102, 20.0, 1.0, 3.0),
        Transition(7.0, 107, 70.0, 0.0, 8.0),
    ]
    assert_items_equal(read(), expected)


def test_items_stay_whole_while_a_small_table_turns_over(berus_backend):
    spec = specs.EnvironmentSpec(
        specs.Array((64, 64), np.float32), *[specs.Array((), np.float32)] * 3
    )
    with make_replay(Table(max_size=5), berus_backend, seed=0) as replay:
        adder = NStepTransitionAdder(replay, 3, 1.0, short_items_at_start=False)
        for first in range(100, 2100, 100):
            feed(adder, make_episode(7, spec, start=first, truncated=True))
            batch = replay.sample(16).data
            begin, end = batch.observation[:, 0, 0], batch.next_observation[:, -1, -1]
            assert set(begin) <= set(range(first + 2, first + 7))
            assert (end == np.minimum(begin + 3, first + 7)).all()
            assert (batch.reward == 5 * (begin + end - 1) * (end - begin)).all()


def test_the_final_row_has_the_final_observation_and_zeros_even_after_a_time_limit(queue):
    client, read = queue()
    extras = specs.Array((), np.int32)
    episodes = [
        make_episode(1, None, extras, truncated=True),
        make_episode(1, None, extras, start=5),
    ]
    feed(EpisodeAdder(client, 9), *episodes)
    expected = [
        Step([1.0, 2.0], [101, 0], [10.0, 0.0], [1.0, 0.0], [True, False], [1001, 0]),
        Step([5.0, 6.0], [105, 0], [50.0, 0.0], [0.0, 0.0], [True, False], [1005, 0]),
    ]
    assert_items_equal(read(), expected)


def test_an_automatic_reset_is_not_a_transition(queue):
    client, read = queue()
    adder = NStepTransitionAdder(client, 1, 1.0)
    feed(adder, make_episode(1))
    with pytest.raises(ValueError, match="outside an episode"):
        adder.add(0, make_episode(1, start=5).first)
    feed(adder, make_episode(1, start=5))
    assert [(i.observation, i.next_observation) for i in read()] == [(1, 2), (5, 6)]


def test_a_zero_discount_does_not_end_an_episode(queue):
    client, read = queue()
    adder = MonteCarloAdder(client, 0.5)
    adder.add_first(dm_env.restart(1))
    adder.add(7, dm_env.transition(1.0, 2, discount=0.0))
    assert read() == []
    adder.add(8, dm_env.transition(2.0, 3))
    adder.add(9, dm_env.truncation(4.0, 4))
    expected = [
        MonteCarloTransition(1, 7, 1.0, 0.0, 2, 8, 1.0),
        MonteCarloTransition(2, 8, 2.0, 1.0, 3, 9, 4.0),
        MonteCarloTransition(3, 9, 4.0, 1.0, 4, 0, 4.0),
    ]
    assert_items_equal(read(), expected)


@pytest.mark.parametrize(("use_next_extras", "last"), [(False, 0), (True, 3)])
def test_a_row_holds_the_state_from_before_its_observation(queue, use_next_extras, last):
    """The state is the sum of the observations seen."""
    client, read = queue()
    adder = SequenceAdder(client, 3, 3, use_next_extras=use_next_extras)
    (first, steps), state = make_episode(2), 0.0
    adder.add_first(first, state if use_next_extras else ())
    for number, (action, timestep, _) in enumerate(steps, 1):
        before, state = state, state + number
        adder.add(action, timestep, state if use_next_extras else before)
    assert read()[0].extras.tolist() == [0, 1, last]


def test_add_first_does_not_join_an_abandoned_episode_to_the_next(queue):
    client, read = queue()
    adder = NStepTransitionAdder(client, 3, 1.0, short_items_at_start=False)
    start(adder, make_episode(5), 2)
    with pytest.raises(ValueError, match=r"middle of an episode. Call reset\(\)"):
        feed(adder, make_episode(1, start=7))
    adder.reset()
    feed(adder, make_episode(1, start=7))
    assert_items_equal(read(), [Transition(7.0, 107, 70.0, 0.0, 8.0)])


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (0, [[1, 2, 21, 22]]),
        (1, [[1, 2, 21, 22]]),
        (3, [[1, 2, 11, 12], [21, 22, 23, 24]]),
    ],
)
def test_abandoning_loses_no_row_of_a_finished_episode(queue, steps, expected):
    client, read = queue()
    adder = SequenceAdder(client, 4, 4, end_of_episode_behavior="CONTINUE")
    feed(adder, make_episode(1))
    start(adder, make_episode(5, start=11), steps)
    adder.reset()
    feed(adder, make_episode(3, start=21))
    assert observations(read()) == expected


def test_an_over_long_episode_raises(queue):
    client, read = queue()
    adder = EpisodeAdder(client, 3)
    with pytest.raises(ValueError, match=r"4 rows .* max_sequence_length is 3"):
        feed(adder, make_episode(3))
    adder.reset()
    feed(adder, make_episode(2, start=7))
    assert observations(read()) == [[7, 8, 9]]
