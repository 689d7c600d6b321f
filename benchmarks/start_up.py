"""Seconds from launch to exit of a short run with default options, beside Stable-Baselines3's.

    python benchmarks/start_up.py [--peers PYTHON] [--rounds 3]

Both run on one core. "newest" is berus on the peers' TensorFlow. `berus train` also evaluates,
plots and writes a checkpoint; its peer only learns and saves. It exits 1 unless berus is ahead
for every agent.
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
HIDDEN = """
import sys
class Hider:
    def find_spec(name, *_):
        if name in {}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Hider)
"""
"""Each framework would import the others that are beside it in the peers' environment."""
OURS = HIDDEN.format(["jax", "torch"]) + "import berus.__main__"
PEER = HIDDEN.format(["tensorboard"]) + (
    "from stable_baselines3 import {0}; {0}('MlpPolicy', '{1}').learn({2}).save('model')"
)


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
        ours = "-c", OURS, "train", agent, f"gym:{task}", "--steps", str(STEPS), "--out", "run"
        theirs = "-c", PEER.format(agent.upper(), task, STEPS)
        sides = (sys.executable, *ours), (arguments.peers, *ours), (arguments.peers, *theirs)
        rounds = [[seconds(*side) for side in sides] for _ in range(arguments.rounds)]
        own, newest, peer = map(statistics.median, zip(*rounds, strict=True))
        is_ahead &= (is_met := max(own, newest) < peer)
        figures = f"berus {own:.1f} s, newest {newest:.1f} s, Stable-Baselines3 {peer:.1f} s"
        print(f"{agent}: {figures}" + " MISSED" * (not is_met), flush=True)
    return int(not is_ahead)


if __name__ == "__main__":
    sys.exit(main())
