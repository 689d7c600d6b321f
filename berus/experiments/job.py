"""One agent on one bsuite id. A job touches no folder, so it can run in any process anywhere."""

import contextlib
import dataclasses
import operator
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import dm_env

from berus.core import Actor
from berus.environments.bsuite import load_bsuite, stream_seed
from berus.experiments.agents import AgentSource, close
from berus.loggers.throttle import Throttle
from berus.loops.attaching import attach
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


class _Episode(NamedTuple):
    """The columns that every id has, in bsuite's order."""

    steps: int
    episode: int
    total_return: float
    episode_len: int
    episode_return: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    bsuite_id: str
    seed: int
    agent: AgentSource
    options: dict[str, Any]
    episodes: int
    stop_when_solved: bool = False
    mnist_dir: Path | None = None
    mnist_files: Mapping[str, bytes] | None = None
    """In place of `mnist_dir`, for another machine."""

    def __call__(self, report_progress: Callable[[float], None]) -> Outcome:
        """Runs the id, reporting now and then the fraction that is done."""
        import pandas as pd

        start = time.perf_counter()
        experiment = experiment_of(self.bsuite_id)
        may_stop = self.stop_when_solved and experiment.task == "deep_sea"
        throttle = Throttle(0.5)
        rows = []
        with self._players() as (environment, actor):
            for latest in _play(environment, actor, self.episodes):
                if throttle.ready():
                    report_progress(latest.episode / self.episodes)
                if latest.episode not in _LOGGED_EPISODES:
                    continue
                row = latest._asdict() | environment.bsuite_info()
                rows.append(row)
                if may_stop and deep_sea_solved(
                    experiment.name, latest.episode, row["total_bad_episodes"]
                ):
                    break
        csv = pd.DataFrame(rows).to_csv(index=False, lineterminator="\n").encode()
        return Outcome(csv, latest.episode, latest.steps, time.perf_counter() - start)

    @contextlib.contextmanager
    def _players(self) -> Iterator[tuple[dm_env.Environment, Actor]]:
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
        if self.mnist_files is None:
            return load_bsuite(self.bsuite_id, self.seed, mnist_dir=self.mnist_dir)
        with ScratchFolder() as folder:
            for name, content in self.mnist_files.items():
                (folder / name).write_bytes(content)
            return load_bsuite(self.bsuite_id, self.seed, mnist_dir=folder)


def _play(environment: dm_env.Environment, actor: Actor, episodes: int) -> Iterator[_Episode]:
    """EnvironmentLoop's calls without its statistics, which cost more than a bandit's episode."""
    num_actions = environment.action_spec().num_values
    steps, total_return = 0, 0.0
    for episode in range(1, episodes + 1):
        length, episode_return = 0, 0.0
        timestep = environment.reset()
        actor.observe_first(timestep)
        while not timestep.last():
            action = actor.select_action(timestep.observation)
            timestep = environment.step(_checked(action, num_actions))
            actor.observe(action, timestep)
            actor.update()
            length += 1
            episode_return += timestep.reward
            total_return += timestep.reward
        steps += length
        yield _Episode(steps, episode, total_return, length, episode_return)


def _checked(action: Any, num_actions: int) -> int:
    """bsuite checks nothing: a bandit takes -1 for its last arm, and a cart any force at all."""
    try:
        index = operator.index(action)
    except TypeError:
        index = -1
    if 0 <= index < num_actions:
        return index
    raise ValueError(
        f"Invalid action {action!r}: it must be one integer from 0 to {num_actions - 1}."
    )
