"""Measures offline learning, demonstrations and the loading of a dataset.

    python benchmarks/offline.py runs/offline [PART ...] [--seeds 0 1 2] [--d3rlpy PYTHON]

The parts are `expert`, `mixed`, `demonstrations` and `loading`. A score is 0 for a random policy
and 1 for the teacher. PYTHON is that of an environment with d3rlpy, which then learns from the same
data. Run it on a quiet machine. It uses one core, and exits 1 if a target is missed.
"""

import argparse
import concurrent.futures
import functools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from berus.machine import single_thread_environment

os.environ.update(single_thread_environment())

import numpy as np
import pandas as pd
import psutil
import tree

import berus
from berus.datasets import Dataset

EPISODES = 100
CLONING_TARGET, LEAD_TARGET = 0.95, 0.2
MOST_SECONDS, MOST_TIMES_RAW = 30, 2


class Task(NamedTuple):
    name: str
    environment: str
    teacher: str
    steps: int


CARTPOLE = Task("CartPole-v1", "gym:CartPole-v1", "ppo", 100_000)
PENDULUM = Task("Pendulum-v1", "gym:Pendulum-v1", "sac", 20_000)
CAR = Task("MountainCar-v0", "gym:MountainCar-v0", "generalist", 50_000)
SEA = Task("deep_sea", "bsuite:deep_sea/5", "generalist", 50_000)


def trained(agent: str, task: Task, folder: Path, **options: Any) -> float:
    """The mean return of the last policy."""
    options |= {"eval_every": 0, "final_episodes": 0, "progress": False}
    berus.train(agent, task.environment, out=folder, **options)
    return berus.evaluate(folder, episodes=EPISODES, last=True)["mean_return"]


@functools.cache
def anchor(agent: str, task: Task, out: Path) -> float:
    """The return of the teacher, or of `random`."""
    steps = task.steps if agent == task.teacher else 1
    value = trained(agent, task, out / task.name / agent, steps=steps)
    print(f"{task.name}: {agent} returns {value:.4g}", flush=True)
    return value


def recorded(agent: str, task: Task, out: Path, episodes: int) -> Path:
    anchor(agent, task, out)
    if not (file := out / task.name / f"{agent}-{episodes}.npz").exists():
        berus.evaluate(file.parent / agent, episodes=episodes, seed=1, last=True, record=file)
    return file


def arrays(dataset: Dataset) -> list[dict[str, Any]]:
    """Each episode, as `Dataset.from_arrays` takes it."""
    columns = (np.split(column, np.cumsum(dataset.lengths)[:-1]) for column in dataset.rows[:4])
    return [
        {"observations": o, "actions": a[:-1], "rewards": r[:-1], "terminations": d[:-1] == 0}
        for o, a, r, d in zip(*columns, strict=True)
    ]


def mixture(task: Task, out: Path, shares: dict[str, int]) -> Dataset:
    files = (recorded(agent, task, out, episodes) for agent, episodes in shares.items())
    parts = [berus.datasets.load(file) for file in files]
    print(f"{task.name}: steps of {', '.join(shares)}: {[part.steps for part in parts]}")
    return Dataset.from_arrays(episode for part in parts for episode in arrays(part))


def from_berus(
    agent: str, task: Task, data: Dataset, folder: Path, updates: int, seed: int
) -> tuple[float, float]:
    """The mean return, and the updates a second."""
    value = trained(agent, task, folder, dataset=data, steps=updates, seed=seed)
    return value, pd.read_csv(folder / "logs/learner/logs.csv")["steps_per_second"].median()


def from_d3rlpy(
    python: str, agent: str, task: Task, data: Dataset, folder: Path, updates: int, seed: int
) -> tuple[float, float]:
    if not (result := folder / "result.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        file, script = folder / "rows.npz", Path(__file__).with_name("offline_peer.py")
        np.savez(file, *data.rows[:4], data.final_rows)
        words = agent, task.name, file, updates, seed, EPISODES, result
        subprocess.run([python, script, *map(str, words)], check=True, stdout=subprocess.DEVNULL)
    return tuple(json.loads(result.read_text()))


def compare(
    agent: str, task: Task, data: Dataset, kind: str, updates: int, options: argparse.Namespace
) -> float:
    """Prints the scores and speed of each side, and returns berus's mean score."""
    low, high = (anchor(name, task, options.out) for name in ("random", task.teacher))
    sides, means = {"berus": from_berus}, {}
    if options.d3rlpy:
        sides["d3rlpy"] = functools.partial(from_d3rlpy, options.d3rlpy)
    for side, learn in sides.items():
        folder = options.out / task.name / f"{kind}-{side}-{agent}"
        runs = [learn(agent, task, data, folder / str(i), updates, i) for i in options.seeds]
        scores = [(value - low) / (high - low) for value, _ in runs]
        means[side], speed = statistics.mean(scores), statistics.median(x for _, x in runs)
        listing = ", ".join(f"{score:.3f}" for score in scores)
        print(f"{task.name}, {kind}: {side} {agent} {listing}; {speed:,.0f} updates/s", flush=True)
    return means["berus"]


def expert(options: argparse.Namespace) -> bool:
    scores = [
        compare(
            "bc", task, mixture(task, options.out, {task.teacher: 200}), "expert", 5000, options
        )
        for task in (CARTPOLE, PENDULUM)
    ]
    return min(scores) >= CLONING_TARGET


def mixed(options: argparse.Namespace) -> bool:
    """About a tenth of the steps are the teacher's, and the rest are random."""
    leads = []
    for task, good, poor in (CARTPOLE, 10, 2000), (PENDULUM, 25, 225):
        data = mixture(task, options.out, {task.teacher: good, "random": poor})
        bc, iql = (compare(agent, task, data, "mixed", 20_000, options) for agent in ("bc", "iql"))
        leads.append(iql - bc)
    return min(leads) >= LEAD_TARGET


def helped(task: Task, options: argparse.Namespace) -> list[float]:
    """dqn's mean return with ten of the teacher's episodes, and without."""
    means = []
    for kind, file in ("with", recorded(task.teacher, task, options.out, 10)), ("without", None):
        folder = options.out / task.name / f"dqn-{kind}"
        returns = [
            trained("dqn", task, folder / str(seed), steps=50_000, seed=seed, demonstrations=file)
            for seed in options.seeds
        ]
        listing = ", ".join(f"{value:.3g}" for value in returns)
        print(f"{task.name}: dqn {kind} ten demonstrations {listing}", flush=True)
        means.append(statistics.mean(returns))
    return means


def demonstrations(options: argparse.Namespace) -> bool:
    """The target is for the deep sea, where the treasure gives 0.99 and no other path over 0."""
    helped(CAR, options)
    shown, alone = helped(SEA, options)
    return shown > 0.9 and alone < 0.1


def load_and_fill(small: Path, large: Path) -> list[tuple[float, int]]:
    """The seconds and the growth of the peak memory: to load, and from the start to an update."""

    def so_far() -> tuple[float, int]:
        # getrusage would give the parent's peak, if that is higher.
        kilobytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
        return time.perf_counter() - start, 1024 * int(kilobytes) - before

    spec = berus.make_environment_spec(berus.environments.load(PENDULUM.environment))
    with berus.agents.make_agent("bc", spec, dataset=small) as agent:
        agent.learn(1)  # So that the libraries are not counted.
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    data, loaded = berus.datasets.load(large, spec), so_far()
    with berus.agents.make_agent("bc", spec, dataset=data) as agent:
        agent.learn(1)
    return [loaded, so_far()]


def loading(options: argparse.Namespace) -> bool:
    small = recorded("random", PENDULUM, options.out, 225)
    episodes = arrays(berus.datasets.load(small))
    data = Dataset.from_arrays(episodes[i % len(episodes)] for i in range(5000))
    if not (file := options.out / "million.npz").exists():
        berus.datasets.save(data, file)
    raw = sum(leaf.nbytes for leaf in tree.flatten(data.rows))
    print(f"{data.steps:,} steps of {raw / 1e6:.0f} MB")
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        loaded, learning = pool.submit(load_and_fill, small, file).result()
    for stage, (seconds, growth) in ("loaded", loaded), ("in a table", learning):
        print(f"{stage}: {seconds:.1f} s, {growth / 1e6:.0f} MB")
    return learning[0] < MOST_SECONDS and loaded[1] < MOST_TIMES_RAW * raw


def main() -> int:
    parts = {part.__name__: part for part in (expert, mixed, demonstrations, loading)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--d3rlpy")
    options = parser.parse_intermixed_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"There is no part {unknown.pop()!r}. There are: {', '.join(parts)}.")
    missed = [name for name in options.parts if not parts[name](options)]
    print(f"Missed: {', '.join(missed) or 'none'}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
