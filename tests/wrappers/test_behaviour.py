"""What each wrapper gives, on literal numbers."""

import collections

import numpy as np
import pytest
from dm_env import StepType, specs
from hypothesis import given, settings
from hypothesis import strategies as st

from berus import UsageError, wrappers


def test_a_step_limit_truncates_and_starts_again(script):
    environment = wrappers.StepLimitWrapper(script([1.0] * 3, discounts=[0.5] * 3), 2)
    episode = [(StepType.FIRST, None, None, 1), (StepType.MID, 1, 0.5, 2), (2, 1, 0.5, 3)]
    assert [environment.step(0) for _ in range(6)] == episode * 2


def test_a_termination_at_the_limit_stays_one(script, play):
    environment = wrappers.StepLimitWrapper(script([1.0] * 2, discounts=[1.0, 0.0]), 2)
    assert play(environment, "discount", 4) == [None, 1, 0, None]


def test_repeats_discount_their_rewards_and_stop_at_the_end(script):
    inner = script([1, 2, 4, 8, 16], discounts=[0.5, 0.5, 0.5, 0.0, 1.0])
    environment = wrappers.ActionRepeatWrapper(inner, 3)
    timesteps = [environment.step(action)[1:] for action in range(4)]
    assert timesteps == [(None, None, 1), (3, 0.125, 4), (8, 0, 6), (None, None, 1)]
    assert inner.actions == [1, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        ({"a": 2.0, "b": 4.0}, {"b": 0.25, "a": 0.5}, {"a": 3, "b": 5}),
        ({"a": 2.0, "b": np.array([4, 6])}, 0.5, {"a": 3, "b": [6, 9]}),
        (4.0, {"a": 0.5, "b": np.array([0, 1.0])}, {"a": 6, "b": [4, 8]}),
    ],
)
def test_repeats_pair_nested_rewards_and_discounts(script, play, reward, discount, expected):
    environment = wrappers.ActionRepeatWrapper(script([reward] * 2, discounts=[discount] * 2), 2)
    np.testing.assert_equal(play(environment, "reward", 2)[1], expected)


def test_a_product_of_discounts_stays_within_its_spec(script, play):
    inner = script(discounts=[0.5] * 3, discount=specs.BoundedArray((), float, 0.5, 1))
    environment = wrappers.ActionRepeatWrapper(inner, 2)
    assert environment.discount_spec().validate(play(environment, "discount", 2)[1]) == 0.25


@pytest.mark.parametrize(("period", "paid"), [(2, [0, 201, 102]), (None, [0, 0, 303])])
def test_delayed_rewards_neither_overflow_nor_outlast_an_episode(script, play, period, paid):
    inner = script(np.array([100, 101, 102], np.int8))
    environment = wrappers.DelayedRewardWrapper(inner, period)
    assert play(environment, "reward", 6) == [None, *paid, None, 0]
    environment.reset()
    assert play(environment, "reward", 3) == paid


def test_frames_start_blank_in_every_episode(script, play):
    stacks = play(wrappers.FrameStackingWrapper(script([0.0] * 2), 2), "observation", 4)
    np.testing.assert_equal(stacks, [[0, 1], [1, 2], [2, 3], [0, 1]])


def test_frames_are_copied_and_flattened_channel_by_channel(script):
    pixel = np.array([[1, 2]], np.uint8)
    environment = wrappers.FrameStackingWrapper(script([0.0], [pixel, pixel]), 2, flatten=True)
    environment.reset()
    pixel += 10
    assert environment.step(0).observation.tolist() == [[1, 11, 2, 12]]


def test_the_previous_action_and_reward_join_the_observation(script):
    inner = script([5.0], action=specs.BoundedArray((2,), np.float32, [-np.inf, 2], 3))
    environment = wrappers.ObservationActionRewardWrapper(inner)
    action = np.array([1.0, 3.0])
    seen = [environment.step(action).observation for _ in range(3)]
    action[:] = 0
    np.testing.assert_equal(seen, [(1, [0, 2], 0), (2, [1, 3], 5), (1, [0, 2], 0)])
    assert seen[1].action.dtype == np.float32


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (None, [1, 2, 3, 4, 5, 6, 7]),
        (["z", "a", "absent"], [1, 2, 3, 4, 7]),
        (["a", "m"], [[1, 2], [3, 4], [5, 6]]),
        ("z", [7]),
    ],
)
def test_fields_are_joined_in_sorted_order(script, names, expected):
    fields = collections.OrderedDict(z=7, a=np.array([[1, 2], [3, 4]]), m=(np.array([[5.0, 6]]),))
    environment = wrappers.ConcatObservationWrapper(script([0.0], [fields] * 2), names)
    observation = environment.observation_spec().validate(environment.reset().observation)
    assert observation.tolist() == expected


@pytest.mark.parametrize(("clip", "expected"), [(False, [3, 14, -5]), (True, [3, 12, 0])])
def test_canonical_actions_are_stretched_where_bounds_allow(script, clip, expected):
    force = specs.BoundedArray((3,), np.float32, [0, 10, 0], [4, 12, np.inf])
    inner = script(action={"force": force, "gear": specs.BoundedArray((), int, 0, 5)})
    environment = wrappers.CanonicalSpecWrapper(inner, clip)
    assert environment.action_spec() == {
        "force": specs.BoundedArray((3,), np.float32, [-1, -1, 0], [1, 1, np.inf]),
        "gear": inner.action_spec()["gear"],
    }
    environment.reset()
    environment.step({"force": np.array([0.5, 3, -5]), "gear": 4})
    np.testing.assert_equal(inner.actions, [{"force": expected, "gear": 4}])


def test_a_legal_canonical_action_is_legal_inside(script):
    finite = st.floats(allow_nan=False, allow_infinity=False)

    @settings(derandomize=True, database=None, deadline=None)
    @given(st.lists(finite, min_size=2, max_size=2).map(sorted), st.floats(-1, 1))
    def check(bounds, action):
        inner = script(action=specs.BoundedArray((), float, *bounds))
        environment = wrappers.CanonicalSpecWrapper(inner)
        for each in (0, -1, 1, action):
            environment.step(each)
        assert inner.actions[:2] == bounds
        inner.action_spec().validate(inner.actions[2])

    check()


def test_rewards_are_clipped_or_reduced_to_their_sign(script, play):
    def rewards(wrap, *arguments):
        return play(
            wrap(script([-3, 0.0, 0.5, 7], reward=specs.Array((), float)), *arguments), "reward", 5
        )[1:]

    assert rewards(wrappers.ClipRewardWrapper) == [-1, 0, 0.5, 1]
    assert rewards(wrappers.ClipRewardWrapper, None, 2) == [-3, 0, 0.5, 2]
    assert rewards(wrappers.SignRewardWrapper) == [-1, 0, 1, 1]


def test_bernoulli_rewards_are_independent_draws(script, play):
    environment = wrappers.BernoulliRewardWrapper(script([np.array([0, 0.3, 0.3, 1])] * 3000), 0)
    drawn = np.array(play(environment, "reward", 3001)[1:])
    assert set(drawn.flat) == {0, 1}
    assert (drawn[:, 0].max(), drawn[:, 3].min()) == (0, 1)
    means = drawn[:, 1].mean(), (drawn[:, 1] * drawn[:, 2]).mean()
    np.testing.assert_allclose(means, [0.3, 0.09], atol=0.035)


@pytest.mark.parametrize("reward", [-0.5, 1.5, np.nan])
def test_a_bernoulli_reward_must_be_a_probability(script, play, reward):
    with pytest.raises(UsageError, match=f"{reward}, which is not a probability"):
        play(wrappers.BernoulliRewardWrapper(script([{"a": reward}])), "reward", 2)


def test_mistakes_are_explained(script):
    nested = script([{"a": 0.0}], [{"position": 0}] * 2, [{"b": 1.0}])
    for wrap, arguments, message in [
        (wrappers.StepLimitWrapper, [0], "step_limit is 0"),
        (wrappers.ActionRepeatWrapper, [1.5], "whole number"),
        (wrappers.ActionRepeatWrapper, [2], "which discount"),
        (wrappers.DelayedRewardWrapper, [0], "accumulation_period is 0"),
        (wrappers.FrameStackingWrapper, [0], "num_frames is 0"),
        (wrappers.ClipRewardWrapper, [1, 0], "low must not be above"),
        (wrappers.ConcatObservationWrapper, [["postion"]], "Did you mean 'position'"),
        (wrappers.ConcatObservationWrapper, [[]], "is empty"),
    ]:
        with pytest.raises(UsageError, match=message):
            wrap(nested, *arguments)
