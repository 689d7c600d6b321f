"""Tabular Q-learning in plain NumPy. It never loads TensorFlow.

Run it in a loop of its own:

    python examples/numpy_agent.py

or score it on bsuite:

    berus bsuite examples/numpy_agent.py:make_agent catch/0 bandit/0 --out runs/tabular
"""

import collections

import dm_env
import numpy as np

import berus


class QLearning(berus.Actor):
    """Keeps a row of action values for each observation that it has seen."""

    def __init__(self, num_actions: int, seed: int, step_size: float, epsilon: float) -> None:
        self._values = collections.defaultdict(lambda: np.zeros(num_actions))
        self._rng = np.random.default_rng(seed)
        self._step_size = step_size
        self._epsilon = epsilon

    def select_action(self, observation: np.ndarray) -> int:
        values = self._values[observation.tobytes()]
        explore = self._rng.random() < self._epsilon
        choices = np.flatnonzero(explore | (values == values.max()))
        return int(choices[self._rng.integers(len(choices))])

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        self._state = timestep.observation.tobytes()

    def observe(self, action: int, next_timestep: dm_env.TimeStep) -> None:
        values = self._values[self._state]
        self._state = next_timestep.observation.tobytes()
        target = next_timestep.reward + next_timestep.discount * self._values[self._state].max()
        values[action] += self._step_size * (target - values[action])

    def update(self, wait: bool = False) -> None:
        """There is nothing left to do: `observe` has learned from the step."""


def make_agent(
    spec: berus.specs.EnvironmentSpec, seed: int, step_size: float = 0.5, epsilon: float = 0.01
) -> QLearning:
    return QLearning(spec.actions.num_values, seed, step_size, epsilon)


def main() -> None:
    environment = berus.environments.load_bsuite("catch/0", seed=0)
    actor = make_agent(berus.make_environment_spec(environment), seed=0)
    log = berus.loggers.InMemoryLogger()
    berus.EnvironmentLoop(environment, actor, logger=log).run(num_episodes=2_000)

    returns = [row["episode_return"] for row in log.data]
    print(f"Mean return of the first 100 episodes: {np.mean(returns[:100]):.2f}")
    print(f"Mean return of the last 100 episodes: {np.mean(returns[-100:]):.2f}")


if __name__ == "__main__":
    main()
