"""Hindsight relabelling with EpisodeMapAdder. Run it with `python examples/hindsight.py`.

The task is to flip bits until they match a goal. Random flips seldom get there, so most episodes
teach nothing. Each is therefore stored again, as if a state that it did reach had been the goal.
"""

import dm_env
import numpy as np

import berus
from berus import specs
from berus.adders import Episode, EpisodeMapAdder, NStepTransitionAdder
from berus.replay import Table, make_replay

BITS = 6
GAMMA = 0.9


def outcome(bits, goal, out_of_time):
    observation = {"bits": bits, "goal": goal}
    if bits == goal:
        return dm_env.termination(1.0, observation)
    return (dm_env.truncation if out_of_time else dm_env.transition)(0.0, observation)


class BitFlip(dm_env.Environment):
    def __init__(self, rng):
        self._rng = rng

    def reset(self):
        self._bits, self._goal = self._rng.choice(2**BITS, 2, replace=False)
        self._steps = 0
        return dm_env.restart({"bits": self._bits, "goal": self._goal})

    def step(self, action):
        self._bits ^= 1 << int(action)
        self._steps += 1
        return outcome(self._bits, self._goal, out_of_time=self._steps == BITS)

    def observation_spec(self):
        return {"bits": specs.DiscreteArray(2**BITS), "goal": specs.DiscreteArray(2**BITS)}

    def action_spec(self):
        return specs.DiscreteArray(BITS)


def aimed_at(goal, episode):
    """`episode` as it would have gone with this goal: it ends on first reaching it."""
    steps = []
    for action, timestep, _ in episode.steps:
        timestep = outcome(timestep.observation["bits"], goal, out_of_time=timestep.last())
        steps.append((action, timestep))
        if timestep.last():
            break
    return Episode(dm_env.restart({**episode.first.observation, "goal": goal}), steps)


def with_hindsight(episode):
    reached = {step.next_timestep.observation["bits"] for step in episode.steps}
    reached.discard(episode.first.observation["bits"])
    return [episode, *(aimed_at(goal, episode) for goal in sorted(reached))]


class QLearner(berus.Actor):
    """Tabular Q-learning from replay. It breaks ties at random, which is all its exploration."""

    def __init__(self, adder, replay, rng):
        self._adder, self._replay, self._rng = adder, replay, rng
        self._q = np.zeros((2**BITS, 2**BITS, BITS))

    def select_action(self, observation):
        values = self._q[observation["bits"], observation["goal"]]
        return self._rng.choice(np.flatnonzero(values == values.max()))

    def observe_first(self, timestep):
        self._adder.add_first(timestep)

    def observe(self, action, next_timestep):
        self._adder.add(action, next_timestep)

    def update(self, wait=False):
        if self._replay.can_sample(64):
            now, action, reward, discount, after, _ = self._replay.sample(64).data
            best = self._q[after["bits"], after["goal"]].max(axis=1)
            self._q[now["bits"], now["goal"], action] = reward + GAMMA * discount * best


def train(hindsight, episodes=800, seed=0):
    """The share of the last 200 episodes that reached their goal."""
    rng = np.random.default_rng(seed)
    replay = make_replay(Table(max_size=50_000), seed=seed)
    adder = NStepTransitionAdder(replay, n_step=1, discount=GAMMA)
    if hindsight:
        adder = EpisodeMapAdder(adder, with_hindsight)
    loop = berus.EnvironmentLoop(BitFlip(rng), QLearner(adder, replay, rng))
    returns = [loop.run_episode()["episode_return"] for _ in range(episodes)]
    return float(np.mean(returns[-200:]))


if __name__ == "__main__":
    print(f"goals reached without hindsight: {train(hindsight=False):.0%}")
    print(f"goals reached with hindsight:    {train(hindsight=True):.0%}")
