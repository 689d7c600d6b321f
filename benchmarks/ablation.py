"""Runs `generalist` on a few bsuite ids without each of its parts, and prints a Markdown table.

    python benchmarks/ablation.py --out runs/ablation [--seed 100] [--workers 2]

Running it again resumes. It needs MNIST: see `berus bsuite --help`.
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
    "sines": {"frequencies": ()},
    "reward model": {"reward_model": False},
    "priorities": {"priority_exponent": 0},
    "signs": {"signs": False},
    "memory": {"memory_size": 0},
    "map": {"map_capacity": 0},
}


def saved_regret(baseline: float) -> Callable[[Any], str]:
    return lambda row: f"{1 - row.total_regret / row.episode / baseline:.2f}"


def solved_by(row: Any) -> str:
    return f"{row.episode:,.0f}" if row.episode < 10_000 else "no"


# Several of bsuite's scores are pass or fail for one id, so these say more.
MEASURES: dict[str, Callable[[Any], str]] = {
    "catch_noise/12": saved_regret(1.6),
    "mnist/0": saved_regret(1.8),
    "mountain_car_noise/16": lambda row: f"{1.1 + row.raw_return / row.episode / 1000:.2f}",
    "discounting_chain/2": lambda row: f"{10 * (row.total_return / row.episode - 1):.2f}",
    "umbrella_length/15": saved_regret(2),
    "memory_size/15": saved_regret(2),
    "deep_sea/8": solved_by,
    "deep_sea_stochastic/5": solved_by,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"))
    parser.add_argument("--seed", type=int, default=100)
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
        cells = [
            measure(pd.read_csv(folder / f"bsuite_id_-_{name.replace('/', '-')}.csv").iloc[-1])
            for name, measure in MEASURES.items()
        ]
        print(f"| {part} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
