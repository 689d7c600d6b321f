"""Steps per second of berus's agents beside a peer's, with the same settings and one core each.

They take turns, each in a new process, so that a slow spell of the machine falls on both. Timing
starts when learning has begun and everything is compiled. `ppo` needs `pip install
stable-baselines3`, and bsuite's `actor_critic_rnn` needs trfl and tensorflow-probability 0.23.

    python benchmarks/speed.py dqn boot_dqn actor_critic_rnn ppo [--rounds 5] [--seconds 10]
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from berus._runtime import single_thread_environment

Runner = Callable[[int], Any]
"""Takes that many steps."""

CATCH_STEPS = 9


def from_berus(name: str, environment_name: str, config: dict[str, Any], replay: str) -> Runner:
    import berus

    environment = berus.environments.load(environment_name)
    spec = berus.make_environment_spec(environment)
    agent = berus.agents.make_agent(name, spec, config, replay=replay)
    loop = berus.EnvironmentLoop(environment, agent, logger=berus.loggers.NoOpLogger())

    def run(steps: int) -> int:
        before = agent.steps
        loop.run(num_steps=steps)
        return agent.steps - before

    return run


def from_bsuite(name: str) -> Runner:
    from bsuite.baselines import experiment
    from bsuite.environments.catch import Catch

    environment, baseline = Catch(seed=0), importlib.import_module(f"bsuite.baselines.tf.{name}")
    agent = baseline.default_agent(environment.observation_spec(), environment.action_spec())

    def run(steps: int) -> int:
        experiment.run(agent, environment, steps // CATCH_STEPS)
        return steps

    return run


def from_stable_baselines(name: str) -> Runner:
    import stable_baselines3

    model = getattr(stable_baselines3, name.upper())("MlpPolicy", "CartPole-v1", device="cpu")

    def run(steps: int) -> int:
        model.learn(steps, reset_num_timesteps=False)
        return steps

    return run


class Race(NamedTuple):
    environment: str
    peer: Callable[[str], Runner]
    turn: int
    """Steps between looks at the clock."""
    target: float
    config: dict[str, Any] = {}  # noqa: RUF012
    """What makes berus's settings the peer's defaults."""


STABLE_BASELINES_PPO = {
    "rollout_length": 2048,
    "learn_at_episode_end": False,
    "epochs": 10,
    "minibatches": 32,
    "hidden_sizes": [64, 64],
    "normalize_observations": False,
    "normalize_rewards": False,
}
RACES = {
    "dqn": Race("bsuite:catch/0", from_bsuite, 32 * CATCH_STEPS, 8),
    "boot_dqn": Race("bsuite:catch/0", from_bsuite, 32 * CATCH_STEPS, 3),
    "actor_critic_rnn": Race("bsuite:catch/0", from_bsuite, 32 * CATCH_STEPS, 6),
    "ppo": Race("gym:CartPole-v1", from_stable_baselines, 2048, 4, STABLE_BASELINES_PPO),
}


def measure(name: str, who: str, replay: str, seconds: float) -> float:
    race = RACES[name]
    if who == "berus":
        run = from_berus(name, race.environment, race.config, replay)
    else:
        run = race.peer(name)
    run(race.turn)
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        steps += run(race.turn)
    return steps / (time.perf_counter() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("agents", nargs="+", choices=RACES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--replay", default="embedded")
    parser.add_argument("--only", choices=["berus", "peer"], help="time one side, in this process")
    arguments = parser.parse_args()
    if arguments.only:
        print(measure(arguments.agents[0], arguments.only, arguments.replay, arguments.seconds))
        return 0
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    def rate(name: str, who: str) -> float:
        options = ["--seconds", str(arguments.seconds), "--replay", arguments.replay, "--only", who]
        environment = {**os.environ, **single_thread_environment()}
        command = [sys.executable, __file__, name, *options]
        return float(subprocess.check_output(command, env=environment))

    missed = False
    for name in arguments.agents:
        ratios = []
        for _ in range(arguments.rounds):
            ours, theirs = rate(name, "berus"), rate(name, "peer")
            ratios.append(ours / theirs)
            print(f"{name}: berus {ours:.0f}, peer {theirs:.0f} steps/s", flush=True)
        median = statistics.median(ratios)
        missed |= median < RACES[name].target
        print(f"{name}: median {median:.1f} times, target {RACES[name].target}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
