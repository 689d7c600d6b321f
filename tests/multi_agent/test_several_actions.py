"""Masks for PettingZoo agents that each take several discrete actions at once."""

import numpy as np
import pytest
from gymnasium import spaces

import berus

pettingzoo = pytest.importorskip("pettingzoo")


class Picky(pettingzoo.ParallelEnv):
    """One choice of each entry is legal in each step, and any other raises."""

    def __init__(self, where):
        self.possible_agents, self._where = ["a", "b"], where

    def observation_space(self, agent):
        time = spaces.Box(0, 4, (1,), np.float32)
        mask = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])
        return time if self._where == "info" else spaces.Dict(observation=time, action_mask=mask)

    def action_space(self, agent):
        return spaces.MultiDiscrete([2, 3])

    def reset(self, seed=None, options=None):
        self.agents, self._time = ["a", "b"], 0
        return self._shown()

    def step(self, actions):
        for action in actions.values():
            assert action.tolist() == [self._time % 2, self._time % 3]
        self._time += 1
        observations, infos = self._shown()
        each = [dict.fromkeys(self.agents, x) for x in (1.0, False, self._time == 4)]
        self.agents = [] if self._time == 4 else self.agents
        return observations, *each, infos

    def _shown(self):
        time, info = np.float32([self._time]), {}
        mask = tuple(np.eye(n, dtype=np.int8)[self._time % n] for n in (2, 3))
        if self._where == "info":
            info = {"action_mask": mask}
        else:
            time = {"observation": time, "action_mask": mask}
        return dict.fromkeys(self.agents, time), dict.fromkeys(self.agents, info)


@pytest.mark.parametrize("where", ["info", "observation"])
def test_each_choice_gets_a_flag(where):
    environment = berus.environments.load(lambda seed: Picky(where))
    assert environment.reset().observation["a"].legal_actions.tolist() == [1, 0, 1, 0, 0]
    timestep = environment.step(dict.fromkeys("ab", np.array([0, 0])))
    assert timestep.observation["b"].legal_actions.tolist() == [0, 1, 0, 1, 0]
    plain = berus.environments.load(lambda seed: Picky(where), action_mask=False)
    assert plain.reset().observation["a"].legal_actions.tolist() == [True]


@pytest.mark.parametrize(
    "agent", ["random", *(pytest.param(x, marks=pytest.mark.long) for x in ("ppo", "dqn"))]
)
def test_agents_keep_to_it_in_training_and_evaluation(agent, tmp_path):
    def make(seed):
        return Picky("info")

    for steps in 200, 300:
        result = berus.train(agent, make, out=tmp_path / "a", steps=steps, progress=False)
    assert result["episodes"] == 75
    berus.train(agent, make, out=tmp_path / "b", init_from=tmp_path / "a", steps=8, progress=False)
    assert berus.evaluate(tmp_path / "b", environment=make, episodes=2)["mean_return"] > 0
