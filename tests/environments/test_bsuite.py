import bsuite
import numpy as np
import pytest
from bsuite import sweep

import berus
from berus.environments import load_bsuite
from berus.environments.bsuite import stream_seed


def trace(environment, steps=250):
    """Observations and rewards under fixed actions."""
    actions = np.random.default_rng(0).integers(environment.action_spec().num_values, size=steps)
    timesteps = [environment.step(action) for action in actions]
    return [(timestep.observation.tobytes(), timestep.reward) for timestep in timesteps]


@pytest.mark.parametrize("name", [i.partition("/")[0] for i in sweep.SWEEP if i.endswith("/0")])
def test_a_seed_fixes_every_experiment(name, mnist_dir):
    def run(seed):
        return trace(load_bsuite(f"{name}/1", seed, mnist_dir=mnist_dir))

    is_deterministic = name in ("bandit", "bandit_scale", "deep_sea", "discounting_chain")
    assert run(0) == run(0)
    assert (run(0) == run(1)) == is_deterministic


def test_the_tasks_are_bsuites_own():
    def parameters(environment):
        simple = (int, float, bool, tuple)
        found = {k: v for k, v in vars(environment).items() if isinstance(v, simple)}
        found.pop("_need_umbrella", None), found.pop("_query", None)  # Drawn for each episode.
        for mapping in ("_rewards", "_action_mapping"):
            found[mapping] = np.asarray(getattr(environment, mapping, ())).tolist()
        return found

    for bsuite_id in [i for i in sweep.SWEEP if not i.startswith("mnist")]:
        ours = load_bsuite(bsuite_id, seed=7)
        theirs = bsuite.load(bsuite_id.partition("/")[0], sweep.SETTINGS[bsuite_id])
        assert ours.bsuite_num_episodes == sweep.EPISODES[bsuite_id]
        for scale in ("_noise_scale", "_reward_scale"):
            assert getattr(ours, scale, None) == getattr(theirs, scale, None)
        ours, theirs = getattr(ours, "environment", ours), getattr(theirs, "raw_env", theirs)
        assert type(ours) is type(theirs)
        assert parameters(ours) == parameters(theirs), bsuite_id


def test_streams_differ_by_seed_id_and_purpose():
    streams = ("environment", "noise", "agent", "global")
    seeds = [stream_seed(s, i, stream) for s in (0, 1) for i in sweep.SWEEP for stream in streams]
    assert len(set(seeds)) == len(seeds)


def test_mnist_pixels_are_signed_as_in_bsuite(mnist_dir):
    environment = load_bsuite("mnist/0", mnist_dir=mnist_dir)
    pixels = [0, 25, 50, 75, 100, 125, -106, -81, -56, -31]
    for _ in range(100):
        digit = pixels.index(round(255 * float(environment.reset().observation[3, 4])))
        assert environment.step(digit).reward == 1


def test_an_unknown_id_gets_the_nearest():
    with pytest.raises(berus.UsageError, match="Did you mean 'catch/3'"):
        load_bsuite("cacth/3")
