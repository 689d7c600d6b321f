"""Peak memory of `berus train`, and of a run ten times as long, both with a full table.

    python benchmarks/training_memory.py [--steps 30000]
    python benchmarks/training_memory.py --runs 30

Both evaluate every 3,000 steps and write a checkpoint every 5 seconds. `--runs` instead gives the
size of one process after each of that many runs of ppo, with different seeds.
"""

import argparse
import os
import subprocess
import sys
import tempfile

import psutil

import berus
from berus.machine import single_thread_environment


def peak_mib(steps: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        words = f"train dqn bsuite:catch/0 --steps {steps} --eval-every 3000 --checkpoint-seconds 5"
        process = subprocess.Popen(
            [sys.executable, "-m", "berus", *words.split(), "--quiet", "--out", folder],
            env={**os.environ, **single_thread_environment()},
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The run failed.")
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def repeat(runs: int) -> None:
    sizes = []
    for seed in range(runs):
        with tempfile.TemporaryDirectory() as out:
            berus.train("ppo", "gym:CartPole-v1", out=out, steps=4000, seed=seed, progress=False)
        sizes.append(psutil.Process().memory_info().rss / 2**20)
        print(f"run {seed + 1}: {sizes[-1]:.0f} MiB, {sizes[-1] - sizes[0]:+.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=30_000)
    parser.add_argument("--runs", type=int)
    arguments = parser.parse_args()
    if arguments.runs:
        return repeat(arguments.runs)
    for length in (arguments.steps, 10 * arguments.steps):
        print(f"{length:9,} steps: {peak_mib(length):.0f} MiB at most", flush=True)


if __name__ == "__main__":
    main()
