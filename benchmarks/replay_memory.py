"""Measures the resident memory of a full embedded table of 84x84 frames, over 50 capacities.

The targets are at most 1.2 times the raw bytes of the frames that its items span, and no growth.
"""

import concurrent.futures
import multiprocessing
import sys

import dm_env
import numpy as np
import psutil

from berus import adders
from berus.replay import Table, make_replay

FRAMES = 10_000
CAPACITIES = 50
EPISODE_STEPS = 1000
MOST_TIMES_RAW = 1.2
MOST_GROWTH = 1.02

CASES = {
    "5-step transitions": (adders.NStepTransitionAdder, (5, 0.99), 1),
    "sequences of 80, period 40": (adders.SequenceAdder, (80, 40), 40),
    "sequences of 20, period 5": (adders.SequenceAdder, (20, 5), 5),
    "sequences of 20, period 1": (adders.SequenceAdder, (20, 1), 1),
}


def times_raw(case: str) -> list[float]:
    """The memory after each capacity's worth of frames, over the raw bytes of that many."""
    kind, arguments, frames_per_item = CASES[case]
    frame = np.random.default_rng(0).integers(256, size=(84, 84), dtype=np.uint8)
    process = psutil.Process()
    before, ratios = process.memory_info().rss, []
    adder = kind(make_replay(Table(max_size=FRAMES // frames_per_item)), *arguments)
    for _ in range(CAPACITIES):
        for _ in range(FRAMES // EPISODE_STEPS):
            adder.add_first(dm_env.restart(frame))
            for _ in range(EPISODE_STEPS - 1):
                adder.add(1, dm_env.transition(1.0, frame))
            adder.add(1, dm_env.termination(1.0, frame))
        ratios.append((process.memory_info().rss - before) / (FRAMES * frame.nbytes))
    return ratios


def main() -> int:
    print(f"{'times the raw bytes':28}{'after 2':>10}{f'after {CAPACITIES}':>10}{'most':>8}")
    missed = False
    for case in CASES:
        # A new process each time, so that no case reuses memory that another has freed.
        with concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        ) as pool:
            ratios = pool.submit(times_raw, case).result()
        print(f"{case:28}{ratios[1]:10.3f}{ratios[-1]:10.3f}{max(ratios):8.3f}", flush=True)
        missed |= max(ratios) > MOST_TIMES_RAW or ratios[-1] > MOST_GROWTH * ratios[1]
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
