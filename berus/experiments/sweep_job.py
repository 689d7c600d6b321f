"""One agent on one bsuite id. A job touches no folder, so it can run in any process anywhere."""

import contextlib
import dataclasses
import functools
import itertools
import operator
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import dm_env

from berus.agents.runtime.shared_programs import sharing_programs
from berus.core import Actor
from berus.environments.bsuite import load_bsuite, stream_seed
from berus.experiments.agents import AgentSource, close
from berus.loggers.throttle import Throttle
from berus.loops.environment_loop import attach, play_episodes
from berus.scorecard.catalogue import experiment_of
from berus.scorecard.scoring import deep_sea_solved
from berus.scratch import ScratchFolder
from berus.specs import make_environment_spec

_LOGGED_EPISODES = frozenset(
    tenths * 10**power // 10
    for tenths in (10, 12, 14, 17, 20, 25, 30, 40, 50, 60, 70, 80, 90)
    for power in range(5)
)
"""bsuite logs at these multiples of each power of ten."""


class Outcome(NamedTuple):
    csv: bytes
    """The file that bsuite's logger would have written."""
    episodes: int
    steps: int
    seconds: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    bsuite_id: str
    seed: int
    agent: AgentSource
    options: dict[str, Any]
    episodes: int
    stop_when_solved: bool = False
    mnist_pixels: Any = "signed"
    mnist_dir: Path | None = None
    mnist_files: Mapping[str, bytes] | None = None
    """The files' contents, for a worker on another machine that cannot read `mnist_dir`."""

    def __call__(self, report_progress: Callable[[float], None]) -> Outcome:
        """Runs the id, reporting now and then the fraction that is done."""
        import pandas as pd

        start = time.perf_counter()
        experiment = experiment_of(self.bsuite_id)
        may_stop = self.stop_when_solved and experiment.task == "deep_sea"
        throttle = Throttle(0.5)
        rows, steps = [], 0
        sharing = sharing_programs(self.agent.code is None)
        with sharing, self._environment_and_actor() as (environment, actor):
            monitor = _Monitor(environment)
            lengths = play_episodes(monitor, actor, should_update=True)
            for episode, length in enumerate(itertools.islice(lengths, self.episodes), 1):
                steps += length
                if throttle.ready():
                    report_progress(episode / self.episodes)
                if episode not in _LOGGED_EPISODES:
                    continue
                row = {  # In the order of bsuite's columns.
                    "steps": steps,
                    "episode": episode,
                    "total_return": monitor.total_return,
                    "episode_len": length,
                    "episode_return": monitor.episode_return,
                    **environment.bsuite_info(),
                }
                rows.append(row)
                if may_stop and deep_sea_solved(
                    experiment.name, episode, row["total_bad_episodes"]
                ):
                    break
        csv = pd.DataFrame(rows).to_csv(index=False, lineterminator="\n").encode()
        return Outcome(csv, episode, steps, time.perf_counter() - start)

    @contextlib.contextmanager
    def _environment_and_actor(self) -> Iterator[tuple[dm_env.Environment, Actor]]:
        environment = self._environment()
        actor = self.agent.build(
            make_environment_spec(environment),
            self.options,
            seed=stream_seed(self.seed, self.bsuite_id, "agent"),
            global_seed=stream_seed(self.seed, self.bsuite_id, "global"),
        )
        try:
            attach(actor, (environment,))
            yield environment, actor
        finally:
            close(actor)

    def _environment(self) -> dm_env.Environment:
        load = functools.partial(
            load_bsuite, self.bsuite_id, self.seed, mnist_pixels=self.mnist_pixels
        )
        if self.mnist_files is None:
            return load(mnist_dir=self.mnist_dir)
        with ScratchFolder() as folder:
            for name, content in self.mnist_files.items():
                (folder / name).write_bytes(content)
            return load(mnist_dir=folder)


class _Monitor:
    """Checks the actions for a bsuite environment, and sums its rewards as bsuite's logger does.

    It is no `EnvironmentWrapper`, whose `__getattr__` would slow every step.
    """

    def __init__(self, environment: dm_env.Environment) -> None:
        self._environment = environment
        self._num_actions = environment.action_spec().num_values
        self.total_return = self.episode_return = 0.0

    def reset(self) -> dm_env.TimeStep:
        self.episode_return = 0.0
        return self._environment.reset()

    def step(self, action: Any) -> dm_env.TimeStep:
        # bsuite checks nothing: a bandit takes -1 for its last arm, and a cart any force at all.
        try:
            index = operator.index(action)
        except TypeError:
            index = -1
        if not 0 <= index < self._num_actions:
            raise ValueError(
                f"Invalid action {action!r}: it must be one integer from 0 to "
                f"{self._num_actions - 1}."
            )
        timestep = self._environment.step(index)
        reward = timestep.reward
        self.episode_return += reward
        self.total_return += reward
        return timestep
