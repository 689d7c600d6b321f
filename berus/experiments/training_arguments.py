"""The arguments of one training run, checked. They can be sent to another process."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from berus.config import Count, Fraction, Natural, Positive, checked
from berus.environments.source import EnvironmentSource
from berus.errors import UsageError, unknown
from berus.experiments.agents import AgentLike, AgentSource
from berus.experiments.recordings import RecordingSource
from berus.experiments.watchers import Callback, Loggers, checked_loggers
from berus.loops import EnvLoopObserver
from berus.run_record import RunRecord
from berus.suites import Task

Sets = Mapping[str, Sequence[EnvironmentSource]]

_STORED = {
    "envs": Count | None,
    "action_mask": bool | None,
    "actors": Count | None,
    "replay": Any,
    "shared_weights": bool | None,
    "eval_episodes": Count | None,
    "eval_episode_limit": Count | None,
    "final_episodes": Natural | None,
    "demonstration_share": Fraction | None,
}
_OTHERS = {
    "players": Any,
    "read": Any,
    "eval_every": Natural | None,
    "subprocess": bool,
    "ray": Any,
    "refresh_steps": Count,
    "observers": Any,
    "checkpoint_seconds": Positive | None,
    "drop_replay": bool,
    "force": Any,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingArguments:
    """None stands for an argument that was left out. `berus.train` says what each means."""

    folder: Path
    agent: AgentSource
    environment: EnvironmentSource
    steps: int
    seed: int | None
    options: Mapping[str, Any]
    settings: Mapping[str, Any]
    """The other arguments that the run's record stores under the same names."""
    task: Task | None = None
    """The task of a suite, if that is how the environment was named."""
    template: RunRecord | None = None
    """A new run takes the options that were left out from this, as a resumed one from its own."""
    home: Path | None = None
    """Where the user finds the run, if `folder` is a copy on another machine."""
    sets: Sets = dataclasses.field(default_factory=dict)
    init_from: str | None = None
    loggers: Loggers = ()
    callback: Callback | None = None
    players: Mapping[Any, AgentLike] | None = None
    read: Mapping[str, str] | None = None
    recorded: RecordingSource = dataclasses.field(default_factory=RecordingSource)
    eval_every: int | None = None
    subprocess: bool = False
    ray: str | None = None
    refresh_steps: int = 100
    observers: Callable[[], Sequence[EnvLoopObserver]] | None = None
    checkpoint_seconds: float | None = None
    drop_replay: bool = False
    force: bool = False

    @property
    def has_user_code(self) -> bool:
        """Whether any of its code is the user's, which may keep state from one run to the next."""
        sources = [self.environment, *(x for own in self.sets.values() for x in own)]
        hooks = self.players, self.observers, self.callback, callable(self.loggers)
        objects = any(map(callable, self.options.values()))
        return any([self.agent.code, *(x.has_user_code for x in sources), *hooks, objects])


def common_arguments(
    *,
    eval_sets: Mapping[str, Any] | None = None,
    init_from: Any = None,
    dataset: Any = None,
    demonstrations: Any = None,
    loggers: Any = None,
    callback: Any = None,
    **given: Any,
) -> dict[str, Any]:
    """The fields of `TrainingArguments` that all runs of a study share, from `train`'s keywords."""
    for name in given.keys() - _STORED.keys() - _OTHERS.keys():
        raise unknown("argument", name, [*_STORED, *_OTHERS, "eval_sets", "init_from", "dataset"])
    if not isinstance(init_from, str | os.PathLike | None):
        raise UsageError(f"init_from is {init_from!r}, but it must be the folder of a run.")
    if callback is not None and not callable(callback):
        raise UsageError(f"callback is {callback!r}, but it must be a function that takes a row.")
    return {
        "settings": {name: checked(name, given.get(name), hint) for name, hint in _STORED.items()},
        **{name: checked(name, given[name], _OTHERS[name]) for name in _OTHERS if name in given},
        "sets": evaluation_sets(eval_sets) if eval_sets else {},
        "init_from": None if init_from is None else str(Path(init_from)),
        "recorded": RecordingSource(dataset, demonstrations),
        "loggers": () if loggers is None else checked_loggers(loggers),
        "callback": callback,
    }


def evaluation_sets(given: Mapping[str, Any]) -> Sets:
    """The argument `eval_sets`, checked, with a list of sources for each name."""
    if not isinstance(given, Mapping):
        raise UsageError(f"eval_sets is {given!r}, but it must map names to environments.")
    sets = {}
    for name, members in given.items():
        listed = members if isinstance(members, list | tuple) else [members]
        if not listed:
            raise UsageError(f"The evaluation set {name!r} has no environments.")
        sets[str(name)] = [EnvironmentSource.of(member) for member in listed]
    return sets
