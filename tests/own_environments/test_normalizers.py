"""The cue is so small beside the observation that only the trained moments show it."""

import warnings

import gym_worlds
import gymnasium
import numpy as np
import pytest

import berus
from berus import environments, wrappers
from berus.agents import load_policy
from berus.agents.runtime.checkpoint import Checkpoint

pytestmark = pytest.mark.xdist_group("normalizers")


def ours(seed):
    return wrappers.NormalizeObservationWrapper(wrappers.GymWrapper(raw(seed), seed), clip=0.8)


raw, theirs = gym_worlds.far_from_zero, gym_worlds.normalized


def observations_only(seed):
    return theirs(seed, reward=False)


@pytest.fixture(scope="module", params=[ours, theirs])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    result = berus.train("dqn", request.param, out=folder, steps=1000, progress=False)
    fresh = ours if request.param is ours else observations_only
    return folder, request.param, result, fresh


def first_step_return(policy, make):
    """Each episode is in a new environment, whose own moments know nothing. There is no loop."""
    total = 0
    for seed in range(20):
        environment = environments.load(make, seed)
        total += environment.step(policy(environment.reset().observation)).reward
    return total / 20


def test_evaluation_has_the_trained_moments_and_the_true_rewards(run):
    folder, factory, result, _ = run
    assert result["best"]["mean_return"] == 1
    for seed in range(8):
        played = berus.evaluate(folder, environment=factory, episodes=1, seed=seed)
        assert played["returns"] == [1.0]
    with pytest.raises(
        berus.UsageError, match=r"NormalizeObservation.* but this environment has none"
    ):
        berus.evaluate(folder, environment=raw)


@pytest.mark.filterwarnings("error:This policy")
def test_a_loaded_policy_acts_as_it_was_evaluated(run, mean_return):
    folder, _, _, fresh = run
    policy = load_policy(folder)
    for seed in range(8):
        assert mean_return(policy, environments.load(fresh, seed), 2) == 1
        assert mean_return(policy, environments.load(raw, seed), 2) == 1
    assert first_step_return(load_policy(folder), fresh) == 1
    assert first_step_return(load_policy(folder, normalize=True), raw) == 1


class ByHand(gymnasium.ObservationWrapper):
    def __init__(self, seed):
        super().__init__(raw(seed))
        self.observation_space = gymnasium.spaces.Box(-1, 1, (2,))

    def observation(self, observation):
        return np.float32((observation - [1000.5, 500]) * 1.6)


def test_a_program_that_applies_the_moments_itself_is_left_alone(run, mean_return):
    folder = run[0]
    with pytest.warns(UserWarning, match="normalize=False"):
        assert first_step_return(load_policy(folder), ByHand) == 1
    with pytest.warns(UserWarning, match="normalize=False"):
        assert mean_return(load_policy(folder), environments.load(ByHand)) == 1
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "This policy")
        assert first_step_return(load_policy(folder, normalize=False), ByHand) == 1


def test_moments_that_the_user_restored_stay(tmp_path, mean_return):
    berus.train("dqn", ours, out=tmp_path, steps=1000, progress=False)
    training, held_out = ours(0), ours(1)
    for _ in range(100):
        training.step(1)
    held_out.restore(training.save())
    held_out.freeze()
    assert mean_return(load_policy(tmp_path), held_out) == 1
    np.testing.assert_equal(held_out.save(), training.save())


def test_gymnasiums_moments_resume(train, tmp_path):
    def weights():
        [states] = Checkpoint.read(tmp_path / "run/checkpoint").state["training"]["wrappers"]
        return [round(float(state["state.weight"])) for state in states]

    train("random", theirs, steps=50)
    assert weights() == [50, 100]
    train("random", theirs, steps=60)
    assert weights() == [60, 120]


@pytest.mark.parametrize("batch", [None, "around", "within"])
def test_a_clip_around_the_reward_normalizer_does_not_reach_the_true_return(batch, train):
    def single(inner=True):
        environment = gym_worlds.OneStep(gymnasium.spaces.Discrete(2), int, pay=lambda *_: 100.0)
        if not inner:
            return environment
        return gymnasium.wrappers.ClipReward(gymnasium.wrappers.NormalizeReward(environment), -9, 9)

    def factory(seed):
        if batch == "around":
            vector = gymnasium.wrappers.vector
            environments = gymnasium.vector.SyncVectorEnv([lambda: single(inner=False)] * 2)
            return vector.ClipReward(vector.NormalizeReward(environments), -9, 9)
        return gymnasium.vector.AsyncVectorEnv([single] * 2) if batch else single()

    result = train("random", factory, steps=20, eval_every=20)
    assert (result["recent_return"], result["best"]["mean_return"]) == (9, 100)


@pytest.mark.filterwarnings("error:This policy")
def test_a_loaded_policy_behind_a_normalizer_and_a_stack(train, tmp_path):
    def stacked(seed):
        return gymnasium.wrappers.FrameStackObservation(observations_only(seed), 3)

    train("dqn", stacked, steps=1000)
    assert first_step_return(load_policy(tmp_path / "run"), stacked) == 1
