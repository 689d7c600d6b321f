import dm_env
import numpy as np
import pytest

import berus
from berus import loggers, specs


class ThreeSteps(dm_env.Environment):
    def __init__(self, reward=1.0, spec=None):
        self._reward, self._spec = reward, spec or specs.Array((), float)

    def reset(self):
        self._time = 0
        return dm_env.restart(0)

    def step(self, action):
        self._time += 1
        if self._time == 3:
            return dm_env.termination(self._reward, self._time)
        return dm_env.transition(self._reward, self._time, discount=0.0)

    def observation_spec(self):
        return specs.Array((), int)

    def action_spec(self):
        return specs.Array((), int)

    def reward_spec(self):
        return self._spec


class Recorder(berus.Actor):
    def __init__(self):
        self.calls = []

    def select_action(self, observation):
        self.calls.append(f"act on {observation}")
        return observation + 10

    def observe_first(self, timestep):
        self.calls.append("first")

    def observe(self, action, next_timestep):
        self.calls.append(f"{action} gave {next_timestep.observation}")

    def update(self, wait=False):
        self.calls.append("update")


@pytest.mark.parametrize("should_update", [True, False])
def test_the_order_of_calls(should_update):
    actor = Recorder()
    berus.EnvironmentLoop(ThreeSteps(), actor, should_update=should_update).run_episode()
    expected = ["first"]
    for t in range(3):
        expected += [f"act on {t}", f"{t + 10} gave {t + 1}"] + ["update"] * should_update
    assert actor.calls == expected


def test_run_finishes_its_last_episode_and_logs_each():
    logger = loggers.InMemoryLogger()
    loop = berus.EnvironmentLoop(ThreeSteps(), Recorder(), loggers.Counter(prefix="actor"), logger)
    assert loop.run(num_steps=4) == 6
    assert loop.run(num_episodes=1) == 3
    assert loop.run(num_episodes=0) == 0
    assert [row["actor_steps"] for row in logger.data] == [3, 6, 9]
    last = logger.data[-1]
    assert (last["episode_length"], last["episode_return"], last["actor_episodes"]) == (3, 3, 3)
    assert last["steps_per_second"] == 3 / last["episode_duration"]
    with pytest.raises(ValueError, match="not both"):
        loop.run(1, 1)


def test_nested_rewards_are_summed_leaf_by_leaf_without_overflow():
    spec = {"a": specs.Array((), np.int8), "b": (specs.Array((2,), np.float32),)}
    reward = {"b": (np.array([0.5, -1], np.float32),), "a": np.int8(100)}
    loop = berus.EnvironmentLoop(ThreeSteps(reward, spec), Recorder())
    first, _ = loop.run_episode(), loop.run_episode()
    np.testing.assert_equal(first["episode_return"], {"a": 300, "b": ([1.5, -3],)})
    assert reward["b"][0].tolist() == [0.5, -1]


def test_observers_add_their_metrics():
    class Actions:
        def observe_first(self, env, timestep):
            self.seen = []

        def observe(self, env, timestep, action):
            self.seen.append((action, timestep.observation))

        def get_metrics(self):
            return {"seen": self.seen}

    loop = berus.EnvironmentLoop(ThreeSteps(), Recorder(), observers=[Actions()])
    loop.run_episode()
    assert loop.run_episode()["seen"] == [(10, 1), (11, 2), (12, 3)]
