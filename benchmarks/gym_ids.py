"""Checks Gymnasium's own environments and some from PyPI, and trains ppo briefly on each, by name.

pip install box2d minigrid popgym highway-env gym-anytrading flappy-bird-gymnasium
pip install --no-deps gymnasium-2048
python benchmarks/gym_ids.py [--out DIR] [ID ...]

Each command runs in a new process, as a user's would. With --out, finished ids are not run again.
"""

import argparse
import collections
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium

FAMILIES = ("classic_control", "toy_text", "box2d", "mujoco")
THIRD_PARTY = (
    "MiniGrid-DoorKey-5x5-v0",
    "popgym-BattleshipEasy-v0",
    "highway-fast-v0",
    "stocks-v0",
    "gymnasium_2048/TwentyFortyEight-v0",
    "FlappyBird-v0",
)
TRAIN = ("--steps", "256", "--set", "learn_at_episode_end=false", "--eval-every", "256")
EVALUATE = ("--eval-episodes", "1", "--eval-episode-limit", "50")


def own_ids() -> list[str]:
    """Gymnasium keeps MuJoCo's oldest ids only to say where they have gone."""
    return [
        name
        for name, spec in gymnasium.registry.items()
        if spec.namespace is None
        and (callable(spec.entry_point) or any(f".{x}" in str(spec.entry_point) for x in FAMILIES))
        and not name.startswith("Gym")
    ]


def berus(*words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, "-m", "berus", *words], capture_output=True, text=True)


def outcome(name: str, out: Path) -> str:
    """Its first word is "passed", "refused", "faulty" if it trains though `check` objects, or else
    "FAILED".
    """
    folder = out / name.replace("/", "-")
    if (record := folder.with_name(f"{folder.name}.txt")).exists():
        return record.read_text()
    checked = berus("check", f"gym:{name}", "--steps", "300")
    trained = berus("train", "ppo", f"gym:{name}", "--out", str(folder), *TRAIN, *EVALUATE)
    faults = [line for line in checked.stdout.splitlines() if line.startswith("fault")]
    result = f"faulty {faults[0]}" if faults else "passed"
    if trained.returncode or (checked.returncode and not faults):
        verdict = "refused" if checked.returncode == trained.returncode == 2 else "FAILED"
        result = f"{verdict} {(checked.stderr + trained.stderr).splitlines()[-1]}"
    record.write_text(result)
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    names, counts = arguments.ids or [*own_ids(), *THIRD_PARTY], collections.Counter[str]()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        out = arguments.out or Path(scratch)
        out.mkdir(parents=True, exist_ok=True)
        for name, result in zip(names, pool.map(lambda x: outcome(x, out), names), strict=True):
            print(f"{name:<36}{result}", flush=True)
            counts[result.split()[0]] += 1
    print(f"{len(names)} ids:", ", ".join(f"{count} {word}" for word, count in counts.items()))
    return bool(counts["FAILED"])


if __name__ == "__main__":
    sys.exit(main())
