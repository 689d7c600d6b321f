"""Where the time of an agent's step goes, on one core.

python benchmarks/step_time.py dqn bsuite:catch/0 [--replay reverb] [--seconds 5]
"""

import argparse
import collections
import functools
import os
from collections.abc import Callable
from time import perf_counter
from typing import Any

from berus.machine import single_thread_environment

os.environ.update(single_thread_environment())

import berus

WARM_UP_STEPS = 1500


def main(arguments: argparse.Namespace) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    seconds: dict[str, float] = collections.defaultdict(float)

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*inputs: Any) -> Any:
            start = perf_counter()
            result = function(*inputs)
            seconds[name] += perf_counter() - start
            return result

        return call

    environment = berus.environments.load(arguments.environment)
    spec = berus.make_environment_spec(environment)
    berus.agents.make_agent(arguments.agent, spec).close()  # Imports TensorFlow.
    make = timed("build", functools.partial(berus.agents.make_agent, replay=arguments.replay))
    with make(arguments.agent, spec) as agent:
        for name, owner, method in [
            ("environment", environment, "step"),
            ("policy", agent, "select_action"),
            ("adder and table", agent, "observe"),
            ("sampling batches", agent._buffer, "sample"),
            ("compiled updates", agent._learner, "learn"),
        ]:
            setattr(owner, method, timed(name, getattr(owner, method)))
        loop = berus.EnvironmentLoop(environment, agent, logger=berus.loggers.NoOpLogger())
        loop.run(num_steps=WARM_UP_STEPS)
        print(f"{seconds['build']:6.1f} s  to build")
        print(f"{seconds['compiled updates']:6.1f} s  to compile and make the first updates")
        seconds.clear()
        start, steps = perf_counter(), 0
        while (total := perf_counter() - start) < arguments.seconds:
            steps += loop.run(num_episodes=1)
    for name, part in {**seconds, "the rest": total - sum(seconds.values()), "all": total}.items():
        print(f"{part / steps * 1e6:6.0f} µs {name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("agent")
    parser.add_argument("environment")
    parser.add_argument("--replay", default="embedded")
    parser.add_argument("--seconds", type=float, default=5)
    main(parser.parse_args())
