"""Steps per second of berus's DQN beside bsuite's own, on catch/0 and one core each.

Both have an MLP of 50x50, batches of 32 and one update per step. They take turns, each in a new
process, so that a slow spell of the machine falls on both. Timing starts after 100 episodes, when
learning has begun and everything is compiled.

    python benchmarks/dqn_speed.py [--rounds 5] [--seconds 10] [--replay reverb]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from berus._runtime import single_thread_environment

STEPS_PER_EPISODE = 9


def berus_runner(environment: Any, replay: str) -> Callable[[int], Any]:
    import berus

    agent = berus.agents.make_agent("dqn", berus.make_environment_spec(environment), replay=replay)
    return berus.EnvironmentLoop(environment, agent, logger=berus.loggers.NoOpLogger()).run


def bsuite_runner(environment: Any) -> Callable[[int], Any]:
    from bsuite.baselines import experiment
    from bsuite.baselines.tf import dqn

    agent = dqn.default_agent(environment.observation_spec(), environment.action_spec())
    return lambda episodes: experiment.run(agent, environment, episodes)


def measure(who: str, replay: str, seconds: float) -> float:
    from bsuite.environments.catch import Catch

    environment = Catch(seed=0)
    run = berus_runner(environment, replay) if who == "berus" else bsuite_runner(environment)
    run(100)
    start, episodes = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        run(32)
        episodes += 32
    return episodes * STEPS_PER_EPISODE / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--replay", default="embedded")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        print(json.dumps(measure(arguments.only, arguments.replay, arguments.seconds)))
        return
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    environment = {**os.environ, **single_thread_environment()}
    ratios = []
    for _ in range(arguments.rounds):
        ours, theirs = (
            json.loads(
                subprocess.check_output(
                    [sys.executable, __file__, *sys.argv[1:], "--only", who], env=environment
                )
            )
            for who in ("berus", "bsuite")
        )
        ratios.append(ours / theirs)
        print(f"berus {ours:6.0f}   bsuite {theirs:6.0f} steps/s   {ratios[-1]:.1f}x", flush=True)
    print(f"median {statistics.median(ratios):.1f}x")


if __name__ == "__main__":
    main()
