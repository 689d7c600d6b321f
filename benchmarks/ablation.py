"""Trains `generalist` without each of its parts, and prints a Markdown table.

    python benchmarks/ablation.py runs/ablation [--seeds 100 101 102] [--workers 2]

Each part is tried on the tasks that it is meant for, at a part of their budgets. A figure is the
mean score over the seeds. Running it again resumes. It needs `pip install --no-deps minigrid`.
"""

import argparse
from pathlib import Path
from typing import Any

import berus

STEPS = {
    "classic/MountainCar": 25_000,
    "grid/DoorKey-5x5": 20_000,
    "grid/MultiRoom-N4-S5": 80_000,
    "shifted/dials": 25_000,
    "shifted/early_choice": 25_000,
    "shifted/noisy_sea": 30_000,
    "shifted/order": 25_000,
    "shifted/rotated_lock": 20_000,
}
WITHOUT: dict[str, tuple[dict[str, Any], str]] = {
    "decorrelation": ({"decorrelate": False}, "shifted/rotated_lock"),
    "sines and ranks": ({"detail": False}, "classic/MountainCar"),
    "memory": ({"memory_size": 0}, "shifted/order"),
    "explorer": ({"explorer_share": 0}, "shifted/noisy_sea"),
    "held actions": ({"longest_hold": 1}, "classic/MountainCar"),
    "advantage learning": ({"gap_weight": 0}, "grid/DoorKey-5x5"),
    "action noise": ({"action_noise": 0}, "grid/DoorKey-5x5"),
    "reward model": ({"reward_model": False}, "shifted/early_choice"),
    "priorities": ({"priority_exponent": 0}, "shifted/noisy_sea"),
    "averaged weights": ({"averaged_updates": 1}, "shifted/dials"),
    "episodic novelty": ({"episodic_novelty": False}, "grid/MultiRoom-N4-S5"),
}


def score(out: Path, task: str, config: dict[str, Any], **study: Any) -> float:
    options = {"steps": STEPS[task], "eval_every": STEPS[task], "drop_replay": True, **study}
    report = berus.train("generalist", f"suite:{task}", out=out / task, config=config, **options)
    return float(report.to_frame()["score"].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--workers", type=int)
    study = vars(parser.parse_args())
    out = study.pop("out")
    print("| Part | Task | Steps | With | Without |\n|---|---|---|---|---|")
    for part, (config, task) in WITHOUT.items():
        whole = score(out / "whole", task, {}, **study)
        without = score(out / part.replace(" ", "-"), task, config, **study)
        name = task.partition("/")[2]
        print(f"| {part} | {name} | {STEPS[task]:,} | {whole:.2f} | {without:.2f} |", flush=True)


if __name__ == "__main__":
    main()
