import dm_env
import numpy as np
import pytest

from berus import UsageError, specs
from berus.adders import Trajectory, TrajectoryBuffer
from berus.testing import assert_items_equal

FIRST, MID, LAST = dm_env.StepType


def batch(kinds, observations, rewards=(0.0, 0.0), discounts=(1.0, 1.0)):
    return dm_env.TimeStep(*map(np.array, (kinds, rewards, discounts, observations)))


def test_two_environments_keep_their_own_ends_and_final_observations():
    buffer = TrajectoryBuffer(2, num_environments=2)
    ended = batch([MID, LAST], [2, 12], [0.5, 1.5], [1.0, 0.0])
    buffer.append(batch([FIRST, MID], [1, 11]), np.array([5, 6]), ended)
    ended.observation[1] = 21  # As a vector environment overwrites its array on a reset.
    assert (len(buffer), buffer.full()) == (1, False)
    buffer.append(batch([MID, FIRST], [2, 21]), np.array([7, 8]), batch([LAST, MID], [3, 22]))
    assert buffer.full()
    expected = Trajectory(
        observation=[[1, 11], [2, 21]],
        action=[[5, 6], [7, 8]],
        reward=[[0.5, 1.5], [0.0, 0.0]],
        discount=[[1.0, 0.0], [1.0, 1.0]],
        next_observation=[[2, 12], [3, 22]],
        first=[[True, False], [False, True]],
        last=[[False, True], [True, False]],
    )
    assert_items_equal([buffer.drain()], [expected])
    assert len(buffer) == 0


def test_environments_that_step_at_their_own_pace_are_padded():
    buffer = TrajectoryBuffer(3, num_environments=2)
    buffer.observe_first_in(0, dm_env.restart(1))
    buffer.observe_first_in(1, dm_env.restart(11))
    buffer.observe_in(0, 5, dm_env.termination(0.5, 2), 0.25)
    buffer.observe_first_in(0, dm_env.restart(3))
    buffer.observe_in(0, 6, dm_env.transition(1.5, 4), 0.5)
    buffer.observe_in(1, 7, dm_env.transition(2.5, 12), 0.75)
    with pytest.raises(ValueError, match=r"have \[2, 1\] steps"):
        buffer.drain()
    with pytest.raises(ValueError, match="length is 1; expected 2 to 3"):
        buffer.drain_padded(1)
    steps, mask = buffer.drain_padded(3)
    expected = Trajectory(
        observation=[[1, 11], [3, 0], [0, 0]],
        action=[[5, 7], [6, 0], [0, 0]],
        reward=[[0.5, 2.5], [1.5, 0.0], [0.0, 0.0]],
        discount=[[0.0, 1.0], [1.0, 0.0], [0.0, 0.0]],
        next_observation=[[2, 12], [4, 0], [0, 0]],
        first=[[True, True], [True, False], [False, False]],
        last=[[True, False], [False, False], [False, False]],
        extras=[[0.25, 0.75], [0.5, 0.0], [0.0, 0.0]],
    )
    assert_items_equal([steps], [expected])
    assert mask.tolist() == [[True, True], [True, False], [False, False]]

    buffer.observe_in(1, 8, dm_env.transition(0.0, 13), 0.0)  # Its episode goes on.
    steps, mask = buffer.drain_padded()
    assert (steps.observation.tolist(), mask.tolist()) == ([[0, 12]], [[False, True]])
    assert not steps.first.any()


def test_the_two_ways_to_fill_it_do_not_mix():
    buffer = TrajectoryBuffer(3)
    buffer.append(dm_env.restart(1), 5, dm_env.transition(0.5, 2))
    buffer.observe_first_in(0, dm_env.restart(1))
    with pytest.raises(ValueError, match="not by both"):
        buffer.observe_in(0, 5, dm_env.transition(0.5, 2))
    assert len(buffer) == 1


def test_a_list_of_timesteps_is_sent_to_observe_in():
    with pytest.raises(ValueError, match="use observe_first_in and observe_in"):
        TrajectoryBuffer(3, 1).append([dm_env.restart(1)], [5], [dm_env.transition(0.5, 2)])


def test_bad_input_leaves_the_buffer_as_it_was():
    buffer, actions = TrajectoryBuffer(1, 2), np.array([5, 6])
    before, after = batch([FIRST, MID], [1, 11]), batch([MID, MID], [2, 12])
    for arguments, message in [
        ((before, 5, after), r"action has shape \(\); expected a leading axis of 2"),
        ((before, actions, after, {"v": np.zeros(3)}), r"extras\['v'\] has shape \(3,\)"),
        ((before, actions, after._replace(step_type=MID)), r"step_type has shape \(\)"),
        ((before, actions, batch([MID, MID], [2, 12], [0, np.nan])), "reward is .*nan"),
        ((before, actions, batch([MID, FIRST], [2, 12])), "A reset is not a step"),
        ((batch([MID, LAST], [1, 11]), actions, after), "A reset is not a step"),
    ]:
        with pytest.raises(ValueError, match=message):
            buffer.append(*arguments)
    with pytest.raises(ValueError, match="empty"):
        buffer.drain()
    buffer.append(before, actions, after)
    with pytest.raises(ValueError, match="full with 1 steps"):
        buffer.append(before, actions, after)
    assert buffer.drain().action.tolist() == [[5, 6]]


@pytest.mark.parametrize("count", [None, 2])
def test_a_spec_sets_the_dtypes_and_spreads_a_plain_discount(count):
    leaf, shape = specs.Array((), np.float32), () if count is None else (count,)
    spec = specs.EnvironmentSpec(leaf, specs.DiscreteArray(2), leaf, {"a": leaf, "b": leaf})
    buffer, ones = TrajectoryBuffer(3, count, environment_spec=spec), np.ones(shape, int)
    ended = dm_env.TimeStep(LAST * ones, ones, 0.0, 2 * ones)
    buffer.append(dm_env.TimeStep(FIRST * ones, None, None, ones), ones, ended)
    one, true = np.ones((1, *shape), np.float32), np.ones((1, *shape), bool)
    discount = {"a": 0 * one, "b": 0 * one}
    expected = Trajectory(one, one.astype(np.int32), one, discount, 2 * one, true, true)
    assert_items_equal([buffer.drain()], [expected])


@pytest.mark.parametrize("arguments", [(0,), (2, 0)])
def test_impossible_settings(arguments):
    with pytest.raises(UsageError, match="is 0"):
        TrajectoryBuffer(*arguments)
