"""Small PettingZoo environments whose every number can be told by hand."""

import numpy as np
import pytest
from gymnasium import spaces

import berus


def _shifts(spans, truncated):
    """Parallel. An agent is present from `join` until `leave`, and sees 10 x its number + the time.

    Action `time % 3` is illegal. A step pays the time after it, plus a tenth of the action.
    """
    zoo = pytest.importorskip("pettingzoo")

    class Shifts(zoo.ParallelEnv):
        possible_agents = tuple(spans)
        state_space = spaces.Box(0, 99, (1,))

        def observation_space(self, agent):
            return spaces.Box(0, 99, ())

        def action_space(self, agent):
            return spaces.Discrete(3)

        def state(self):
            return np.float32([self.time])

        def reset(self, seed=None, options=None):
            self.time, self.agents = 0, []
            return self._look()

        def step(self, actions):
            assert sorted(actions) == sorted(self.agents)
            assert self.time % 3 not in actions.values()
            self.time += 1
            observations, infos = self._look()
            rewards = {agent: self.time + action / 10 for agent, action in actions.items()}
            ended = {agent: agent not in self.agents for agent in observations}
            flags = ended, dict.fromkeys(ended, False)
            return observations, rewards, *(flags[::-1] if truncated else flags), infos

        def _look(self):
            before = self.agents
            self.agents = [a for a, (join, leave) in spans.items() if join <= self.time < leave]
            seen = {a: 10 * (sorted(spans).index(a) + 1) + self.time for a in before + self.agents}
            return seen, {agent: {"action_mask": np.arange(3) != self.time % 3} for agent in seen}

    return Shifts()


def _script(order, leaves):
    """Turn-based. Move t is that of `order[t]`, and pays every agent that is present 2 ** t.

    An agent is present from just before its first move. It sees the number of moves so far, and
    leaves at the end, or after move `leaves[agent]`.
    """
    zoo = pytest.importorskip("pettingzoo")

    class Script(zoo.AECEnv):
        possible_agents = tuple(sorted(set(order)))
        state_space = spaces.Box(0, 99, (1,))

        def observation_space(self, agent):
            return spaces.Box(0, 99, ())

        def action_space(self, agent):
            return spaces.Discrete(50)

        def observe(self, agent):
            return self.time

        def state(self):
            return np.float32([self.time])

        def reset(self, seed=None, options=None):
            self.time, self.agents = 0, []
            self.rewards, self._cumulative_rewards = {}, {}
            self.terminations, self.truncations, self.infos = {}, {}, {}
            self._select()

        def step(self, action):
            if self.terminations[self.agent_selection]:
                return self._was_dead_step(action)
            self.rewards = dict.fromkeys(self.agents, 2.0**self.time)
            for agent in self.agents:
                self.terminations[agent] = self.time == leaves.get(agent, len(order) - 1)
            self.time += 1
            if self.time < len(order):
                self._select()
            return self._deads_step_first()

        def _select(self):
            agent = self.agent_selection = order[self.time]
            if agent not in self.agents:
                self.agents.append(agent)
                self.rewards[agent] = self._cumulative_rewards[agent] = 0
                self.terminations[agent] = self.truncations[agent] = False
                self.infos[agent] = {}

    return Script()


@pytest.fixture
def shifts():
    def make(spans=None, truncated=False):
        made = _shifts(spans or {"a": (0, 4), "b": (0, 2), "c": (1, 4)}, truncated)
        return berus.wrappers.PettingZooWrapper(made, global_state=True)

    return make


@pytest.fixture
def script():
    return lambda order, **leaves: berus.wrappers.PettingZooWrapper(
        _script(order, leaves), global_state=True
    )


class Diary(berus.Actor):
    """Takes the last legal action, or what it sees, and notes each step."""

    def __init__(self, echo=False):
        self.steps, self.starts, self._echo = [], [], echo

    def select_action(self, observation):
        if self._echo:
            return int(observation.observation)
        return np.flatnonzero(observation.legal_actions)[-1]

    def observe_first(self, timestep):
        self.starts.append(float(timestep.observation.observation.sum()))

    def observe(self, action, step):
        seen = float(step.observation.observation.sum())
        self.steps.append((int(action), step.reward, step.discount, seen, step.last()))
        self.latest = step

    def update(self, wait=False):
        pass


@pytest.fixture
def diaries():
    return lambda environment, **options: {a: Diary(**options) for a in environment.action_spec()}


@pytest.fixture(params=["embedded", "reverb"])
def backend(request):
    if request.param == "reverb":
        pytest.importorskip("reverb")
    return request.param
