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
