"""Seconds from launch to exit of a short run with default options, beside Stable-Baselines3's.

    python benchmarks/start_up.py [--peers PYTHON] [--rounds 3]

Both run on one core. `berus train` also evaluates, plots and writes a checkpoint; its peer only
learns and saves. It exits 1 unless berus is ahead for every agent.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

STEPS = 4000
TASKS = {"dqn": "CartPole-v1", "ppo": "CartPole-v1", "sac": "Pendulum-v1"}
PEER = "from stable_baselines3 import {0}; {0}('MlpPolicy', '{1}').learn({2}).save('model')"


def seconds(*command: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", default=sys.executable, type=os.path.abspath)
    parser.add_argument("--rounds", type=int, default=3)
    arguments, is_ahead = parser.parse_args(), True
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for agent, task in TASKS.items():
        ours = "-m", "berus", "train", agent, f"gym:{task}", "--steps", str(STEPS), "--out", "run"
        theirs = "-c", PEER.format(agent.upper(), task, STEPS)
        rounds = [
            (seconds(sys.executable, *ours), seconds(arguments.peers, *theirs))
            for _ in range(arguments.rounds)
        ]
        own, peer = map(statistics.median, zip(*rounds, strict=True))
        is_ahead &= own < peer
        print(
            f"{agent}: berus {own:.1f} s, Stable-Baselines3 {peer:.1f} s"
            + " MISSED" * (own >= peer)
        )
    return int(not is_ahead)


if __name__ == "__main__":
    sys.exit(main())
