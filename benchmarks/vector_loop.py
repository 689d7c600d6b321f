"""Microseconds per environment step that the loops cost, with an environment that does nothing."""

import time

import dm_env
import numpy as np

import berus


class Idle(dm_env.Environment):
    observation = np.zeros(50, np.float32)

    def reset(self):
        self.time = 0
        return dm_env.restart(self.observation)

    def step(self, action):
        self.time += 1
        make = dm_env.termination if self.time == 100 else dm_env.transition
        return make(0.0, self.observation)

    def observation_spec(self):
        return berus.specs.Array((50,), np.float32)

    def action_spec(self):
        return berus.specs.DiscreteArray(2)


class Constant(berus.Actor, berus.loops.VectorActor):
    def select_action(self, observation):
        return 0

    def select_actions(self, observations):
        return [0] * len(observations)

    def update(self, *arguments):
        pass

    observe_first = observe = observe_first_in = observe_in = update


def vector(count, subprocess=False):
    environments = berus.environments.VectorEnvironment(
        lambda seed: Idle(), count, subprocess=subprocess
    )
    return berus.VectorLoop(environments, Constant(), logger=quiet)


quiet = berus.loggers.NoOpLogger()
loops = {
    "EnvironmentLoop": berus.EnvironmentLoop(Idle(), Constant(), logger=quiet),
    "VectorLoop, 1 environment": vector(1),
    "VectorLoop, 8 environments": vector(8),
    "VectorLoop, 2 subprocesses": vector(2, subprocess=True),
}
costs = {name: [] for name in loops}
for _ in range(100):  # Short turns, so that a busy machine slows all alike.
    for name, loop in loops.items():
        start = time.perf_counter()
        steps = loop.run(num_steps=200)
        costs[name].append((time.perf_counter() - start) / steps)
for name, seconds in costs.items():
    print(f"{name:30} {min(seconds) * 1e6:6.1f} µs")
