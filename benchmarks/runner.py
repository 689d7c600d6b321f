"""Measures the bsuite runner: its cost per step, its gain from a second worker, and its memory.

    python benchmarks/runner.py [--scale 0.1] [--only overhead|workers|memory] [--agent dqn]

Run it on a quiet machine with at least two cores. It exits 1 if a target is missed.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import berus
from berus.experiments.agents import AgentSource
from berus.experiments.sweep_job import Job
from berus.scorecard.catalogue import EXPERIMENTS

MAX_OVERHEAD_MICROSECONDS = 10
MIN_SPEEDUP = 1.7
MAX_MEMORY_GROWTH = 1.25


class Idle(berus.Actor):
    """Costs next to nothing, so that what is measured is the runner."""

    def __init__(self, spec, seed):
        pass

    def select_action(self, observation):
        return 1

    def observe_first(self, timestep):
        pass

    def observe(self, action, next_timestep):
        pass

    def update(self, wait=False):
        pass


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def bare(bsuite_id, episodes):
    environment = berus.environments.load_bsuite(bsuite_id)
    for _ in range(episodes):
        timestep = environment.reset()
        while not timestep.last():
            timestep = environment.step(1)


def overhead(arguments):
    """A whole job, with its checks, its log and its CSV file, against stepping the environment."""
    worst = 0.0
    for bsuite_id, full in [("bandit/0", 10_000), ("catch_noise/0", 5_000), ("deep_sea/5", 2_500)]:
        episodes = max(1, round(full * arguments.scale))
        job = Job(
            bsuite_id=bsuite_id, seed=0, agent=AgentSource.of(Idle), options={}, episodes=episodes
        )
        steps = job(lambda fraction: None).steps
        pairs = [(timed(bare, bsuite_id, episodes), timed(job, lambda _: None)) for _ in range(5)]
        alone, run = (1e6 * min(times) / steps for times in zip(*pairs, strict=True))
        print(f"{bsuite_id:14} bare {alone:5.1f} us a step, runner {run:5.1f}: {run - alone:+.1f}")
        worst = max(worst, run - alone)
    return worst < MAX_OVERHEAD_MICROSECONDS


def command(agent, selectors, out, workers, episodes):
    options = ["--out", out, "--workers", str(workers), "--episodes", str(max(1, round(episodes)))]
    return [sys.executable, "-m", "berus", "bsuite", agent, *selectors, *options, "--quiet"]


def workers(arguments):
    """The whole command, start-up included."""
    seconds = {}
    for count in (1, 2):
        with tempfile.TemporaryDirectory() as out:
            episodes = 10_000 * arguments.scale
            words = command(arguments.agent, ["catch", "deep_sea"], out, count, episodes)
            start = time.perf_counter()
            subprocess.run(words, stdout=subprocess.DEVNULL, check=True)
            seconds[count] = time.perf_counter() - start
    speedup = seconds[1] / seconds[2]
    print(f"one worker {seconds[1]:.1f} s, two workers {seconds[2]:.1f} s: {speedup:.2f} times")
    return speedup >= MIN_SPEEDUP


def memory(arguments):
    """The peak of the command and its worker together, in each quarter of the ids but MNIST's."""
    experiments = [e for e in EXPERIMENTS.values() if e.task != "mnist"]
    total = sum(len(e.ids) for e in experiments)
    peaks = [0] * 4
    with tempfile.TemporaryDirectory() as out:
        names = [e.name for e in experiments]
        words = command(arguments.agent, names, out, 1, 20 * arguments.scale)
        with psutil.Popen(words, stdout=subprocess.DEVNULL) as sweep:
            while sweep.poll() is None:
                done = len(list(Path(out).glob("*.csv")))
                with contextlib.suppress(psutil.Error):
                    size = sum(p.memory_info().rss for p in [sweep, *sweep.children(True)])
                    if done < total:  # After that, the scores are being computed.
                        peaks[4 * done // total] = max(peaks[4 * done // total], size)
                time.sleep(0.02)
    print("peak memory by quarter:", ", ".join(f"{peak / 2**20:.0f} MiB" for peak in peaks))
    return sweep.returncode == 0 and max(peaks) <= MAX_MEMORY_GROWTH * peaks[0]


def main():
    measures = {measure.__name__: measure for measure in (overhead, workers, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the episodes")
    parser.add_argument("--only", choices=measures)
    parser.add_argument("--agent", default="random", help="for workers and memory")
    arguments = parser.parse_args()
    chosen = [arguments.only] if arguments.only else measures
    missed = [name for name in chosen if not measures[name](arguments)]
    print(f"Missed: {', '.join(missed)}." if missed else "All targets met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
