"""Trains dqn with the settings in examples/, and prints its learning curve and final score.

    python benchmarks/learning.py cartpole --out /tmp/learning --seeds 0 1 2
    python benchmarks/learning.py minatar --out /tmp/learning

Running it again resumes. The final score is that of the best policy, over 100 fresh episodes.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
from pathlib import Path

from berus._runtime import single_thread_environment

TASKS = {"cartpole": "gym:CartPole-v1", "minatar": "minatar:breakout"}


def berus(*words: object) -> str:
    command = [sys.executable, "-m", "berus", *map(str, words)]
    environment = {**os.environ, **single_thread_environment()}
    return subprocess.check_output(command, text=True, env=environment)


def score(folder: Path, *options: str) -> float:
    result = json.loads(berus("evaluate", folder, "--episodes", 100, "--json", *options))
    return float(result["mean_return"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()
    environment = TASKS[arguments.task]
    config = Path(__file__).parents[1] / "examples" / f"{arguments.task}.toml"

    baseline = arguments.out / f"{arguments.task}-random"
    berus("train", "random", environment, "--out", baseline, "--steps", 1, "--quiet")
    print(f"random: {score(baseline):.2f}", flush=True)
    for seed in arguments.seeds:
        folder = arguments.out / f"{arguments.task}-{seed}"
        berus("train", "dqn", environment, "--out", folder, "--config", config, "--seed", seed)
        with (folder / "logs/evaluation/logs.csv").open() as file:
            curve = [f"{r['steps']}: {float(r['mean_return']):.1f}" for r in csv.DictReader(file)]
        print(f"seed {seed}: {', '.join(curve)}")
        print(
            f"seed {seed}: best {score(folder):.2f}, last {score(folder, '--last'):.2f}", flush=True
        )


if __name__ == "__main__":
    main()
