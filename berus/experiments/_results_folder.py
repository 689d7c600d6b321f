"""The folder of one bsuite run: its record, and each id's results, time or failure."""

import contextlib
import dataclasses
import warnings
from pathlib import Path
from typing import Any

from berus._errors import UsageError
from berus._files import Format, atomic_write
from berus.experiments._differences import changed_lines, changed_settings, refusal
from berus.experiments._job import Outcome
from berus.experiments._lock import FolderLock
from berus.scorecard._catalogue import ALL_IDS
from berus.scorecard._record import RunRecord
from berus.scorecard._results import is_results_name, results_path

_TIME = Format("berus-bsuite-time", 1)


class ResultsFolder:
    """An id is finished exactly when its CSV file exists, since that is written whole, and last."""

    def __init__(self, path: Path, lock: FolderLock) -> None:
        self.path = path
        self._lock = lock
        self._agent_copy = path / "agent.py.txt"

    def check(self, record: RunRecord, agent_text: bytes | None, force: bool) -> list[str]:
        """How the run here differs from `record`. Raises UsageError if that bars the way."""
        with self._lock.exclusive():
            return self._check(record, agent_text, force)

    def begin(self, record: RunRecord, agent_text: bytes | None, force: bool) -> None:
        """Resumes the run here if it is that of `record`, and otherwise replaces it."""
        with self._lock.exclusive():
            differences = self._check(record, agent_text, force)
            if not self._lock.others():
                self._delete(".*.????????.tmp", "times/.*.tmp", "failures/.*.tmp")
            if not differences and (old := RunRecord.read(self.path)):
                self._resume(old, record)
                return
            for path in self._results():
                path.unlink()
            self._delete(self._agent_copy.name)
            for bsuite_id in ALL_IDS:
                self._time_path(bsuite_id).unlink(missing_ok=True)
                self._failure_path(bsuite_id).unlink(missing_ok=True)
            if agent_text is not None:
                _write(self._agent_copy, agent_text)
            record.write(self.path)

    def end(self) -> None:
        """Brings the record's total time up to date, unless the disk is too full for it."""
        with contextlib.suppress(OSError), self._lock.exclusive():
            if record := RunRecord.read(self.path):
                seconds = round(sum(map(self._seconds, filter(self.has, ALL_IDS))), 3)
                dataclasses.replace(record, seconds=seconds).write(self.path)

    def has(self, bsuite_id: str) -> bool:
        return results_path(self.path, bsuite_id).exists()

    def save(self, bsuite_id: str, outcome: Outcome) -> None:
        effort = {"seconds": outcome.seconds, "episodes": outcome.episodes, "steps": outcome.steps}
        _write(self._time_path(bsuite_id), _TIME.dumps(effort))
        self._failure_path(bsuite_id).unlink(missing_ok=True)
        _write(results_path(self.path, bsuite_id), outcome.csv)

    def save_failure(self, bsuite_id: str, details: str) -> Path:
        path = self._failure_path(bsuite_id)
        _write(path, details.encode(errors="replace"))
        return path

    def _check(self, record: RunRecord, agent_text: bytes | None, force: bool) -> list[str]:
        differences = self._differences(record, agent_text)
        if differences and self._lock.others():
            raise UsageError(
                f"{self.path} is in use by shards of a different run: {'; '.join(differences)}"
            )
        if differences and self._results() and not force:
            raise refusal(self.path, differences)
        return differences

    def _differences(self, new: RunRecord, agent_text: bytes | None) -> list[str]:
        try:
            old = RunRecord.read(self.path)
        except UsageError as error:
            return [str(error)]
        if old is None:
            return ["no run.json says what wrote its results"] if self._results() else []
        lines = changed_settings(_settings(old), _settings(new))
        lines += changed_settings(old.config, new.config)
        # The same code is the same agent, by whichever path it is named.
        if old.agent != new.agent and (
            old.agent_digest != new.agent_digest or not new.agent_digest
        ):
            return changed_settings({"agent": old.agent}, {"agent": new.agent})
        if old.agent_digest != new.agent_digest:
            lines.append(f"the code of {new.agent}, or of a module that it imports, has changed")
            if agent_text is not None and self._agent_copy.exists():
                lines += changed_lines(self._agent_copy.read_bytes(), agent_text)
        return lines

    def _resume(self, old: RunRecord, new: RunRecord) -> None:
        if upgrades := changed_settings(old.versions, new.versions):
            warnings.warn(
                f"{self.path} was begun with other versions. {'; '.join(upgrades)}.", stacklevel=2
            )
        if new.sharded and not old.sharded:
            dataclasses.replace(old, sharded=True).write(self.path)

    def _results(self) -> list[Path]:
        return [path for path in self.path.iterdir() if is_results_name(path.name)]

    def _delete(self, *patterns: str) -> None:
        for pattern in patterns:
            for path in self.path.glob(pattern):
                path.unlink()

    def _seconds(self, bsuite_id: str) -> float:
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
            return float(_TIME.read(self._time_path(bsuite_id))["seconds"])
        return 0.0

    def _time_path(self, bsuite_id: str) -> Path:
        return self.path / "times" / f"{bsuite_id.replace('/', '-')}.json"

    def _failure_path(self, bsuite_id: str) -> Path:
        return self.path / "failures" / f"{bsuite_id.replace('/', '-')}.txt"


def _settings(record: RunRecord) -> dict[str, Any]:
    names = ("seed", "replay", "episodes", "stop_when_solved")
    return {name: getattr(record, name) for name in names}


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path) as file:
            file.write(content)
    except OSError as error:
        advice = "What was finished is saved, and running again resumes"
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}. {advice}.") from None
