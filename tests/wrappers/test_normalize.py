"""Moments, the normalisers, and the state of a chain of wrappers."""

import numpy as np
import pytest
from bsuite.environments import catch
from dm_env import specs

import berus
from berus import UsageError, wrappers
from berus.files import Format, numbered
from berus.wrappers.moments import Moments
from berus.wrappers.state import restore_wrappers, save_wrappers


@pytest.mark.parametrize("decay", [1, 0.9])
def test_moments_equal_weighted_averages_however_the_values_come(decay):
    values = 1e6 + np.random.default_rng(0).normal(size=(50, 2))
    weights = decay ** np.arange(50.0)[::-1]
    singly, in_batches = Moments((2,), decay), Moments((2,), decay)
    for value in values:
        singly.add(value)
    for batch in np.split(values, [0, 7, 8, 30]):
        in_batches.add_batch(batch)
    for moments in singly, in_batches:
        np.testing.assert_allclose(moments.mean, np.average(values, 0, weights), rtol=1e-14)
        variance = np.diag(np.cov(values.T, aweights=weights, ddof=0))
        np.testing.assert_allclose(moments.variance, variance, rtol=1e-7)


def test_a_bad_value_is_refused_and_changes_nothing(script):
    environment = wrappers.NormalizeObservationWrapper(script([0.0], [{"x": 1.0}, {"x": np.nan}]))
    environment.reset()
    before = environment.save()
    with pytest.raises(ValueError, match=r"observation\['x'\] holds nan"):
        environment.step(0)
    np.testing.assert_equal(environment.save(), before)
    with pytest.raises(ValueError, match=r"shape \(1,\); expected \(2,\)"):
        Moments((2,)).add([1])


def test_observations_are_normalised_until_frozen(script, play):
    observations = [(np.uint8(x), 2, True) for x in (10, 20, 25, 255)]
    spec = specs.Array((), np.uint8), specs.DiscreteArray(3), specs.Array((), bool)
    inner = wrappers.NormalizeObservationWrapper(
        script(observations=observations, observation=spec)
    )
    environment = wrappers.NormalizeRewardWrapper(inner)
    assert play(environment, "observation", 2) == [(0, 2, True), (1, 2, True)]
    environment.freeze()
    assert [seen[0] for seen in play(environment, "observation", 3)] == [2, 10, -1]
    environment.freeze(False)
    assert environment.step(0).observation[0] == pytest.approx(0.5**0.5)


def test_rewards_are_divided_by_the_deviation_of_their_running_sums(script, play):
    environment = wrappers.NormalizeRewardWrapper(script([2, 4]), discount=0.5, clip=5)
    expected = [None, 5, 4 / np.std([2, 5]), None, 2 / np.std([2, 5, 2])]
    assert play(environment, "reward", 5) == pytest.approx(expected)


class Tally(wrappers.EnvironmentWrapper, berus.Saveable):
    state = None

    def save(self):
        return self.state or {"a/b": (0, "")}

    def restore(self, state):
        self.state = state


def chain(seed):
    noisy = wrappers.RewardNoise(catch.Catch(seed=0), 1.0, seed)
    middle = [wrappers.NormalizeRewardWrapper, wrappers.SinglePrecisionWrapper, Tally]
    return wrappers.wrap_all(noisy, [*middle, wrappers.NormalizeObservationWrapper])


def test_a_chain_goes_on_bit_for_bit_from_a_file(tmp_path, play):
    original, resumed = chain(seed=1), chain(seed=2)
    original.environment.state = {"a/b": (3, "text")}
    play(original, "reward", 24)
    play(resumed, "reward", 24)  # Brings the game to the same point, with other noise.
    resumed.restore(chain(seed=3).save())
    states = save_wrappers(original)
    assert not any("/" in key for state in states for key in state)
    Format("test", 1).write_archive(tmp_path / "file", {}, numbered(states))
    restore_wrappers(resumed, list(Format("test", 1).read_archive(tmp_path / "file")[1].values()))
    assert repr(resumed.environment.state) == "{'a/b': (3, 'text')}"
    np.testing.assert_equal(*([each.step(0) for _ in range(20)] for each in (original, resumed)))


def test_an_evaluation_learns_nothing_and_sees_true_rewards(script, play):
    def wrap(environment):
        return wrappers.NormalizeRewardWrapper(wrappers.NormalizeObservationWrapper(environment))

    trained = wrap(wrappers.RewardNoise(script([1.0], [10.0, 20.0]), 1.0))
    play(trained, "reward", 2)
    evaluated = wrap(script([70.0], [5.0, 30.0]))
    restore_wrappers(evaluated, save_wrappers(trained), evaluation=True)
    assert play(evaluated, "reward", 2) == [None, 70]
    assert play(evaluated, "observation", 2) == pytest.approx([-2, 3])
    np.testing.assert_equal(evaluated.environment.save(), trained.environment.save())


def test_another_chain_is_refused(script):
    def normalised(observation):
        return wrappers.NormalizeObservationWrapper(script([0.0], [observation] * 2))

    states = save_wrappers(normalised({"x": 0.0}))
    for other, message in [
        (script(), "NormalizeObservationWrapper, but this environment has none"),
        (wrappers.NormalizeRewardWrapper(script()), "has NormalizeRewardWrapper"),
        (normalised({"y": 0.0}), r"only one of them has .*observation\['x'\]"),
        (normalised({"x": np.zeros(2)}), r"shape \(\); expected \(2,\)"),
    ]:
        with pytest.raises(UsageError, match=message):
            restore_wrappers(other, states)
