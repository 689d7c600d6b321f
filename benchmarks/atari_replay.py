"""Measures a million stacked 84x84 transitions in `dqn`: memory, sampling, saving and restoring.

    python benchmarks/atari_replay.py [--items N] [--folder DIR]

The frames are random, so that none repeats. It needs 9 GB of memory and 9 GB in the folder, and
exits 1 if a process peaks above 8.5 GB, or if saving takes 5% of the time between checkpoints.
"""

import argparse
import concurrent.futures
import multiprocessing
import resource
import sys
import tempfile
import time

import dm_env
import numpy as np

import berus
from berus.agents import make_agent

MOST_GB, MOST_SHARE, PERIOD = 8.5, 0.05, 120
STEPS_A_SECOND = {"about dqn's pace": 100, "the emulator's pace": 1000}
EPISODE_STEPS = 1000
SPEC = berus.make_environment_spec(berus.environments.load("atari:Pong"))


class Feeder:
    def __init__(self, agent, seed):
        self._agent, self._rng = agent, np.random.default_rng(seed)

    def __call__(self, steps):
        for _ in range(steps // EPISODE_STEPS):
            stack = self._pushed(np.zeros((84, 84), "<u4"))
            self._agent.observe_first(dm_env.restart(self._observation(stack)))
            for step in range(1, EPISODE_STEPS + 1):
                stack = self._pushed(stack)
                kind = dm_env.termination if step == EPISODE_STEPS else dm_env.transition
                self._agent.observe(0, kind(0.0, self._observation(stack)))

    def _pushed(self, stack):
        """Each pixel's four frames are the bytes of one number, which makes this cheap."""
        return stack >> 8 | self._rng.integers(2**32, size=stack.shape, dtype="<u4") & 0xFF000000

    def _observation(self, stack):
        return stack.view(np.uint8).reshape(84, 84, 4)


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def agent_for(items, **options):
    config = {"replay_capacity": items, "n_step": 5, "hidden_sizes": [512], "fused_updates": 4}
    return make_agent("dqn", SPEC, {**config, "priority_exponent": 0.5}, **options)


def learn_and_sample(agent):
    agent._learner.learn_from(agent._buffer)
    best = min(timed(lambda: [agent._replay.sample(32) for _ in range(100)]) for _ in range(5))
    print(f"sampled: {3200 / best:,.0f} transitions a second, in batches of 32", flush=True)


def peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def fill(items, folder):
    agent = agent_for(items)
    feed = Feeder(agent, 0)
    print(f"inserted: {items / timed(feed, items):,.0f} a second", flush=True)
    learn_and_sample(agent)
    print(f"saving it all: {timed(agent.save_checkpoint, folder):.1f} s", flush=True)
    shares = []
    for label, rate in STEPS_A_SECOND.items():
        seconds = []
        for _ in range(3):
            feed(rate * PERIOD)
            seconds.append(timed(agent.save_checkpoint, folder))
        shares.append(sum(seconds) / (sum(seconds) + 3 * PERIOD))
        times = ", ".join(f"{s:.1f}" for s in seconds)
        print(f"saving after {PERIOD} s at {label}: {times} s, or {shares[-1]:.1%}", flush=True)
    print(f"peak: {peak_gb():.2f} GB", flush=True)
    return peak_gb() > MOST_GB or max(shares) >= MOST_SHARE


def restore(items, folder):
    start = time.perf_counter()
    agent = agent_for(items, restore=folder)
    print(f"restoring: {time.perf_counter() - start:.1f} s", flush=True)
    agent._learner.learn_from(agent._buffer)
    Feeder(agent, 1)(100 * PERIOD)
    print(f"saving after that: {timed(agent.save_checkpoint, folder):.1f} s")
    print(f"peak: {peak_gb():.2f} GB", flush=True)
    return peak_gb() > MOST_GB


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--folder", help="where the checkpoint goes (default: a temporary folder)")
    arguments, missed = parser.parse_args(), False
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        for part in fill, restore:
            context = multiprocessing.get_context("spawn")
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                missed |= pool.submit(part, arguments.items, folder).result()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
