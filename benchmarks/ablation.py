"""Runs `generalist` on a few bsuite ids without each of its parts, and prints a Markdown table.

    python benchmarks/ablation.py --out runs/ablation [--seeds 100 101] [--workers 2]

A cell is the mean over the seeds and its standard error. Running it again resumes.
It needs MNIST: see `berus bsuite --help`.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import berus

WITHOUT: dict[str, dict[str, Any]] = {
    "nothing": {},
    "soft bootstrap": {"softness": 0},
    "Fourier features": {"frequencies": ()},
    "reward model": {"reward_model": False},
    "priorities": {"priority_exponent": 0},
    "signs": {"signs": False},
    "memory": {"memory_size": 0},
    "count bonus": {"map_capacity": 0},
}


Measure = Callable[[Any], float]
"""A figure from the last row of an id's results."""


def saved_regret(baseline: float) -> Measure:
    return lambda row: 1 - row.total_regret / row.episode / baseline


def episodes_run(row: Any) -> float:
    """A deep sea stops once it is solved, and at 10,000 episodes otherwise."""
    return row.episode


# Several of bsuite's scores are pass or fail for one id, so these say more.
MEASURES: dict[str, Measure] = {
    "catch_noise/12": saved_regret(1.6),
    "mnist/0": saved_regret(1.8),
    "mountain_car_noise/16": lambda row: 1.1 + row.raw_return / row.episode / 1000,
    "discounting_chain/2": lambda row: 10 * (row.total_return / row.episode - 1),
    "umbrella_length/15": saved_regret(2),
    "memory_size/15": saved_regret(2),
    "deep_sea/8": episodes_run,
    "deep_sea_stochastic/5": episodes_run,
}


def cell(name: str, runs: list[Path]) -> str:
    measure, file = MEASURES[name], f"bsuite_id_-_{name.replace('/', '-')}.csv"
    figures = pd.Series([measure(pd.read_csv(run / file).iloc[-1]) for run in runs])
    form = ",.0f" if measure is episodes_run else ".2f"
    return f"{figures.mean():{form}} ± {figures.sem():{form}}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 105))
    parser.add_argument("--workers", type=int)
    parser.add_argument("--mnist-dir", type=Path)
    options = vars(parser.parse_args())
    out = options.pop("out")
    print("| Without |", " | ".join(MEASURES), "|")
    print("|---" * (1 + len(MEASURES)) + "|")
    for part, config in WITHOUT.items():
        folder = out / part.replace(" ", "-")
        sweep = {"config": config, "stop_when_solved": True, "progress": False, **options}
        berus.bsuite("generalist", list(MEASURES), out=folder, **sweep)
        runs = [folder / f"seed={seed}" for seed in options["seeds"]]
        print(f"| {part} |", " | ".join(cell(name, runs) for name in MEASURES), "|", flush=True)


if __name__ == "__main__":
    main()
