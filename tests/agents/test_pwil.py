import contextlib
import copy

import dm_env
import numpy as np
import pytest

import berus
from berus import adders
from berus.agents import make_agent


def episode(observations, reward=0.0):
    first, *middle, last = np.array(observations, float).reshape(len(observations), -1)
    timesteps = [*(dm_env.transition(reward, x) for x in middle), dm_env.termination(reward, last)]
    return adders.Episode(dm_env.restart(first), [adders.EpisodeStep(0.0, t) for t in timesteps])


def rewards(demonstrations, *episodes, **options):
    items = adders.ItemList()
    adder = adders.PWILAdder(adders.NStepTransitionAdder(items, 1, 1), demonstrations, **options)
    for one in episodes:
        one.feed(adder)
    return [float(item.reward) for item in items]


def test_replaying_the_demonstration_earns_5_whatever_the_environment_pays():
    observations = np.random.default_rng(0).normal(3, 2, (8, 4))
    expert, played = episode(observations), episode(observations, reward=-77.0)
    kept = copy.deepcopy((expert, played))
    assert rewards([expert], played, played) == [5] * 14
    np.testing.assert_equal((expert, played), kept)


def test_mass_is_used_up_from_the_nearest_points():
    expert = episode([-1, 1, 0])
    found = rewards([expert], episode([-1, -1, -1, 0]), use_actions=False, beta=1)
    np.testing.assert_allclose(found, [5, 5 * np.exp(-2), 0], rtol=1e-6)
    found = rewards([expert], episode([-1, 0]), use_actions=False, beta=1, episode_length=1)
    np.testing.assert_allclose(found, [5 * np.exp(-1)], rtol=1e-6)
    found = rewards([expert], episode([0, 0]), beta=1)
    np.testing.assert_allclose(found, [5 * np.exp(-1 / 2**0.5)], rtol=1e-6)


def test_demonstrations_from_elsewhere_or_nowhere_are_refused(tmp_path):
    with pytest.raises(
        berus.UsageError, match=r"has 3 numbers, but one of the demonstrations has 2"
    ):
        rewards([episode([0, 1])], episode([[0, 1], [2, 3]]))
    spec = berus.make_environment_spec(berus.environments.load("probe:continuous"))
    with pytest.raises(berus.UsageError, match="--set demonstrations=FILE"):
        make_agent("pwil", spec)
    with pytest.raises(berus.UsageError, match=r"absent\.npz"):
        make_agent("pwil", spec, {"demonstrations": str(tmp_path / "absent.npz")})


@pytest.mark.long
@pytest.mark.parametrize(("name", "sign"), [("pwil", 1), ("pwil", -1), ("pwil_ddpg", -1)])
def test_it_follows_the_expert_even_against_the_reward(trained, tmp_path, name, sign):
    file = tmp_path / "expert.npz"
    with contextlib.closing(adders.EpisodeRecorder(file)) as recorder:
        for target in np.linspace(-0.8, 0.8, 40, dtype=np.float32)[:, None]:
            recorder.add_first(dm_env.restart(target))
            recorder.add(sign * target, dm_env.termination(0.0, target))
    config = {"demonstrations": str(file), "episode_length": 40, "reward_sharpness": 1}
    config |= {"min_replay_size": 300, "warm_up_steps": 300, "batch_size": 64}
    actor = trained(name, "probe:continuous", 1_500, config).evaluation_actor()
    actions = [actor(np.float32([target]))[0] for target in (-0.5, 0.5)]
    np.testing.assert_allclose(actions, [-0.5 * sign, 0.5 * sign], atol=0.15)
