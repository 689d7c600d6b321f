"""A training run, as its record and its result describe it."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from berus.errors import UsageError
from berus.run_record import RECORD_NAME, RunRecord
from berus.run_result import FAILURE_NAME, RESULT_NAME, Curve, RunResult
from berus.scorecard.redaction import HIDDEN, path_without_secrets
from berus.scorecard.search import each_once
from berus.scorecard.shipped import is_shipped, unpack_shipped
from berus.scorecard.training.tasks import TaskKey, hidden_options
from berus.scorecard.wording import printable
from berus.suites import Task

SCORED = "scored"
FAILED, NOT_BEGUN, UNFINISHED = "failed", "not begun", "unfinished"
NOT_EVALUATED, NOT_FINITE = "not evaluated", "NaN"

DEFAULTS: dict[str, Any] = {
    **{"envs": 1, "actors": None, "action_mask": False, "readings": {}, "init_from": None},
    **{"players": {}, "player_configs": {}, "shared_weights": False, "edited_at": []},
    **dict.fromkeys(("dataset", "demonstrations", "demonstration_share")),
}
"""The settings of a record that only training runs have."""
_TYPES: dict[str, Any] = {
    **{"environment": str, "environment_digest": str | None, "agent_digest": str | None},
    **{"steps": int | None, "envs": int, "replay": str, "eval_sets": dict | None},
}


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    name: str
    """Its folder, as the user spelled it."""
    record: RunRecord
    result: RunResult | None
    task: Task | None
    """If it was named through a suite."""
    shipped_as: str | None = None
    """Such as "berus:dqn"."""

    @functools.cached_property
    def key(self) -> TaskKey:
        return TaskKey.of(self.record, self.final.get("set"))

    @property
    def final(self) -> Mapping[str, Any]:
        return (self.result and self.result.final) or {}

    @property
    def stopped(self) -> bool:
        return self.result is not None and self.result.stopped

    @property
    def budget(self) -> int | None:
        """A run that ended short of the most that was ever asked had a smaller budget."""
        asked = self.record.steps
        if self.result is None or (self.result.stopped and asked):
            return asked
        return min(asked or self.result.steps, self.result.steps)

    @functools.cached_property
    def status(self) -> str:
        if self.result is None:
            if Path(self.name, FAILURE_NAME).exists():
                return FAILED
            return UNFINISHED if Path(self.name, "logs").exists() else NOT_BEGUN
        if not self.final:
            return NOT_EVALUATED
        return SCORED if math.isfinite(self.final["mean_return"]) else NOT_FINITE

    @functools.cached_property
    def curve(self) -> Curve:
        return Curve.from_logs(Path(self.name)) if self.result is None else self.result.curve

    @property
    def info(self) -> dict[str, float]:
        """Means of the numbers in the last `info` of the final episodes."""
        return {name: x for name, x in self.final.items() if name.startswith("info/")}

    @property
    def options(self) -> dict[str, Any]:
        own = {name: getattr(self.record, name) for name in DEFAULTS}
        return self.options_with(own)

    def options_with(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The agent's config, and those of the `settings` that are not the default."""
        changed = {name: x for name, x in settings.items() if x != DEFAULTS[name]}
        return {"replay": self.record.replay, **changed, **self.record.config}

    def shown_path(self, path: str) -> str:
        # A task's folder is named after its environment, options included.
        for name in hidden_options(self.record.environment or ""):
            path = re.sub(rf"{re.escape(name)}[^/\\]+", f"{name}={HIDDEN}", path)
        return printable(path_without_secrets(path, self.options))


def load_runs(found: Mapping[str, list[str]]) -> list[Run]:
    """The runs in the folders that were found under each name, in that order."""
    runs: dict[str, Run] = {}
    for name in each_once(folder for folders in found.values() for folder in folders):
        for run in _shipped(name) if is_shipped(name) else [read_run(name)]:
            runs.setdefault(run.name, run)
    return list(runs.values())


def read_run(name: str) -> Run:
    """Raises UsageError, naming the file, if one is damaged."""
    folder = Path(name)
    record, result = RunRecord.read(folder), RunResult.read(folder)
    try:
        if record is None:
            raise UsageError("It is not the record of a training run.")
        for field, wanted in _TYPES.items():
            if not isinstance(getattr(record, field), wanted):
                raise UsageError(f"{field} is {getattr(record, field)!r}.")
        if not all(map(_are_names, (record.eval_sets or {}).values())):
            raise UsageError("eval_sets must hold lists of names.")
        task = None if record.task is None else Task.from_dict(record.task)
    except UsageError as error:
        raise UsageError(f"{folder / RECORD_NAME} is damaged: {error}") from None
    run = Run(name, record, result, task)
    for field, value in run.final.items():
        if not isinstance(value, str if field == "set" else int | float | None):
            raise UsageError(f"{folder / RESULT_NAME} is damaged: {field} is {value!r}.")
    return run


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _shipped(name: str) -> Iterator[Run]:
    agent = name.partition("/")[0]
    with unpack_shipped(name, "training") as top:
        for path in sorted(top.rglob(RECORD_NAME)):
            inside = path.parent.relative_to(top).as_posix()
            run = read_run(str(path.parent))
            yield dataclasses.replace(run, name=f"{agent}/{inside}", shipped_as=agent)
