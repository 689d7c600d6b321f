import functools
import itertools

import gym_worlds
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import berus
from berus import environments
from berus.environments import VectorEnvironment

MODES = list(AutoresetMode)


class Counting(gymnasium.Env):
    """Shows (length, episode, time). Odd episodes terminate, and even ones are truncated."""

    def __init__(self, length):
        self.length, self.episode = length, 0
        self.observation_space = spaces.Dict(at=spaces.Box(0, 999, (3,), np.int64))
        self.action_space = spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return self._show(), {}

    def step(self, action):
        assert action == 6
        assert self.time < self.length
        self.time += 1
        over = self.time == self.length
        terminated = over and self.episode % 2 == 1
        return self._show(), self.time, terminated, over and not terminated, {"time": self.time}

    def _show(self):
        return {"at": np.array([self.length, self.episode, self.time])}


def transitions(batch, steps, action=1):
    """What the adders wrote, for each environment."""
    lists = [berus.adders.ItemList() for _ in range(len(batch))]
    adders = [berus.adders.NStepTransitionAdder(own, n_step=1, discount=1) for own in lists]
    actor = berus.loops.BatchedActor(lambda _: np.full(len(batch), action), adders)
    taken = berus.VectorLoop(batch, actor, logger=berus.loggers.InMemoryLogger()).run(
        num_steps=steps
    )
    items = [list(own) for own in lists]
    assert steps <= taken == sum(map(len, items)) < steps + len(batch)
    return items


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", MODES)
def test_each_mode_gives_the_transitions_of_single_environments(mode, kind):
    lengths = [1, 2, 3]
    made = kind([functools.partial(Counting, n) for n in lengths], autoreset_mode=mode)
    with VectorEnvironment.from_gymnasium(made) as batch:
        first_episode = None
        for length, items in zip(lengths, transitions(batch, 60), strict=True):
            first_episode = first_episode or items[0].observation["at"][1]
            expected = (
                ([length, e, t], t + 1, 1 - (t + 1 == length and e % 2), [length, e, t + 1])
                for e in itertools.count(first_episode)
                for t in range(length)
            )
            found = [
                (
                    x.observation["at"].tolist(),
                    x.reward,
                    x.discount,
                    x.next_observation["at"].tolist(),
                )
                for x in items
            ]
            assert len(found) >= 12
            assert found == list(itertools.islice(expected, len(found)))


def natively_batched(seed, num_envs):
    return gymnasium.make_vec("CartPole-v1", num_envs, max_episode_steps=15)


def pool(seed, num_envs):
    envpool = pytest.importorskip("envpool")
    return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, seed=seed, max_episode_steps=10)


@pytest.mark.parametrize("factory", [natively_batched, pool])
def test_no_transition_of_cartpole_crosses_a_reset(factory):
    with VectorEnvironment.from_gymnasium(factory(0, 4)) as batch:
        items = [item for own in transitions(batch, 400) for item in own]
    for item in items:
        position, speed = item.observation[:2]
        assert item.next_observation[0] == pytest.approx(position + 0.02 * speed, abs=1e-6)
        assert item.reward == 1
        assert item.discount or abs(item.next_observation[2]) > 0.2
    assert sum(item.discount == 0 for item in items) > 10


@pytest.mark.parametrize("factory", [natively_batched, pool])
def test_train_evaluate_and_check(factory, train, tmp_path):
    result = environments.check(factory, steps=100)
    assert (result.faults, result.warnings) == ([], [])
    trained = train("dqn", factory, steps=400, envs=3)
    assert 400 <= trained["steps"] < 403
    assert train("dqn", factory, steps=400, envs=3, out=tmp_path / "again") == trained
    assert train("dqn", factory, steps=500)["steps"] >= 500
    assert 8 <= berus.evaluate(tmp_path / "run", environment=factory)["mean_return"] <= 15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env_type": "dm"}, "make_gymnasium"),
        ({"env_type": "gymnasium", "batch_size": 2}, "batch_size"),
    ],
)
def test_pools_that_cannot_serve(options, message):
    envpool = pytest.importorskip("envpool")
    with pytest.raises(berus.UsageError, match=message):
        environments.load(lambda seed: envpool.make("CartPole-v1", num_envs=4, **options))


def batch_of(make, mode=AutoresetMode.NEXT_STEP, kind=SyncVectorEnv):
    return lambda seed: kind([make] * 3, autoreset_mode=mode)


def test_a_batch_of_a_fixed_size_sets_envs(train, tmp_path):
    factory = batch_of(functools.partial(gym_worlds.parity, 0))
    with pytest.raises(berus.UsageError, match="a batch of 3 environments, but --envs is 2"):
        train("random", factory, steps=9, envs=2)
    with pytest.raises(berus.UsageError, match="Leave out --subprocess"):
        train("random", factory, steps=9, subprocess=True)
    assert train("random", factory, steps=8)["steps"] == 9


class Uneven(gym_worlds.Masked):
    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, terminated, self.np_random.random() < 0.2, info


@pytest.mark.parametrize(
    ("source", "kind", "mode"),
    [
        *itertools.product(["info", "method", "observation"], [SyncVectorEnv], MODES),
        ("method", AsyncVectorEnv, AutoresetMode.NEXT_STEP),
        ("method", AsyncVectorEnv, AutoresetMode.DISABLED),
        ("info", AsyncVectorEnv, AutoresetMode.SAME_STEP),
    ],
)
def test_masks_in_a_batch(source, kind, mode, train):
    factory = batch_of(functools.partial(Uneven, source), mode, kind)
    result = train("random", factory, steps=150, eval_every=150)
    assert result["episodes"] > 30
    assert result["evaluation"]["held_out"]["episodes"] == 10


def normalized_outside(seed):
    batch = batch_of(functools.partial(gym_worlds.far_from_zero, 0))(seed)
    vector = gymnasium.wrappers.vector
    return vector.NormalizeReward(vector.NormalizeObservation(batch))


@pytest.mark.parametrize(
    "factory",
    [
        normalized_outside,
        batch_of(functools.partial(gym_worlds.normalized, 0)),
        batch_of(functools.partial(gym_worlds.normalized, 0), kind=AsyncVectorEnv),
    ],
)
def test_normalizers_in_a_batch(factory, train, tmp_path):
    assert train("dqn", factory, steps=1200, eval_every=1200)["best"]["mean_return"] == 1
    for seed in range(4):
        played = berus.evaluate(tmp_path / "run", environment=factory, episodes=1, seed=seed)
        assert played["returns"] == [1.0]


@pytest.mark.long
@pytest.mark.parametrize("agent", ["ppo", "r2d2", "generalist"])
def test_agents_learn_while_some_environments_reset(agent, train):
    factory = batch_of(lambda: Uneven("observation"))
    assert train(agent, factory, steps=8000)["best"]["mean_return"] > 2.5


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_wrappers_within_a_batch_neither_hide_nor_misplace_a_mask(train, kind):
    class Reversed(gymnasium.ActionWrapper):
        def action(self, action):
            return 3 - action

    flatten = gymnasium.wrappers.FlattenObservation
    flattened = batch_of(lambda: flatten(Uneven("observation")), kind=kind)
    if kind is SyncVectorEnv:
        assert train("random", flattened, steps=150, eval_every=150)["episodes"] > 30
    else:
        with pytest.raises(berus.UsageError, match="hides the field action_mask"):
            train("random", flattened, steps=150, eval_every=150)
    with pytest.warns(UserWarning, match="the actions inside Reversed"):
        loaded = environments.load(batch_of(lambda: Reversed(Uneven()), kind=kind))
    with loaded:
        assert loaded.observation_spec().shape


class Masked(Counting):
    def action_masks(self):
        return np.array([self.time == 0, True])


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_final_observation_at_a_time_limit_never_gets_a_wrong_mask(kind):
    made = kind([functools.partial(Masked, 2)] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    with VectorEnvironment.from_gymnasium(made) as batch:
        if kind is AsyncVectorEnv:
            with pytest.raises(berus.UsageError, match="Use another autoreset_mode"):
                transitions(batch, 20)
            return
        items = [x for x in transitions(batch, 20)[0] if x.next_observation["at"][2] == 2]
    assert {(x.discount, *x.next_observation["legal_actions"]) for x in items} == {
        (0, True, True),
        (1, False, True),
    }
