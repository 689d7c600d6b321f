"""Trains `generalist` without each of its parts, and prints a Markdown table of final returns.

    python benchmarks/ablation.py runs/ablation [PART ...] [--seeds 0 1 2] [--workers 2]

Each part is tried on a task that it is meant for, mostly at a fraction of the usual budget. Running
it again resumes. It needs the `minatar` and `control` extras, and
`pip install --no-deps minigrid popgym`.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import berus


class Task(NamedTuple):
    name: str
    environment: str
    steps: int


BREAKOUT = Task("breakout", "suite:minatar/breakout", 60_000)
CAR = Task("MountainCar", "suite:classic/MountainCar", 25_000)
DIALS = Task("dials", "suite:shifted/dials", 25_000)
DOOR = Task("DoorKey-5x5", "suite:grid/DoorKey-5x5", 20_000)
GOAL = Task("far_goal", "suite:shifted/far_goal", 15_000)
LOCK = Task("rotated_lock", "suite:shifted/rotated_lock", 10_000)
ORDER = Task("order", "suite:shifted/order", 25_000)
PENDULUM = Task("PositionOnlyPendulum", "suite:memory/PositionOnlyPendulum", 15_000)
ROOMS = Task("MultiRoom-N4-S5", "suite:grid/MultiRoom-N4-S5", 150_000)
SEA = Task("noisy_sea", "suite:shifted/noisy_sea", 30_000)
SWINGUP = Task("cartpole_swingup/3", "bsuite:cartpole_swingup/3", 300_000)
UMBRELLA = Task("umbrella_length/15", "bsuite:umbrella_length/15", 100_000)
WALKER = Task("walker-run", "suite:control/walker-run", 30_000)

WITHOUT: dict[str, tuple[dict[str, Any], Task]] = {
    "decorrelation": ({"decorrelate": False}, LOCK),
    "sines and ranks": ({"detail": False}, CAR),
    "pooling": ({"pooling": False}, BREAKOUT),
    "memory": ({"memory_size": 0}, ORDER),
    "explorer": ({"explorer_share": 0}, SEA),
    "episodic novelty": ({"episodic_novelty": False}, ROOMS),
    "held actions": ({"longest_hold": 1}, SWINGUP),
    "advantage learning": ({"gap_weight": 0}, DOOR),
    "action noise": ({"action_noise": 0}, DOOR),
    "reward model": ({"reward_model": False}, UMBRELLA),
    "damped gradients": ({"side_gradient": 1}, UMBRELLA),
    "priorities": ({"priority_exponent": 0}, SWINGUP),
    "averaged weights": ({"averaged_updates": 1}, DIALS),
    "eigenbasis": ({"eigenbasis": False}, WALKER),
    "pink noise": ({"pink_noise": False}, WALKER),
    "memory in the actor-critic": ({"memory_size": 0}, PENDULUM),
    "explorer in the actor-critic": ({"explorer_share": 0}, GOAL),
}


def returns(out: Path, task: Task, config: dict[str, Any], **study: Any) -> str:
    """Each seed's final return."""
    options = {"steps": task.steps, "eval_every": task.steps, "drop_replay": True, **study}
    folder = out / task.name.replace("/", "-")
    report = berus.train("generalist", task.environment, out=folder, config=config, **options)
    return ", ".join(f"{x:.3g}" for x in report.to_frame().sort_values("seed")["mean_return"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", default=list(WITHOUT))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workers", type=int)
    study = vars(parser.parse_intermixed_args())
    out, parts = study.pop("out"), study.pop("parts")
    if unknown := set(parts) - set(WITHOUT):
        parser.error(f"There is no part {unknown.pop()!r}. There are: {', '.join(WITHOUT)}.")
    print("| Part | Task | Steps | With it | Without it |\n|---|---|---|---|---|")
    for part in parts:
        config, task = WITHOUT[part]
        whole = returns(out / "whole", task, {}, **study)
        without = returns(out / part.replace(" ", "-"), task, config, **study)
        print(f"| {part} | {task.name} | {task.steps:,} | {whole} | {without} |", flush=True)


if __name__ == "__main__":
    main()
