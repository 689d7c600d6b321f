"""Each id's results, time or failure, in the folder of a bsuite run."""

import contextlib
import dataclasses
from pathlib import Path

from berus.experiments.run_folder import RunFolder
from berus.experiments.sweep_job import Outcome
from berus.files import Format, atomic_write
from berus.run_record import RunRecord
from berus.scorecard.catalogue import ALL_IDS
from berus.scorecard.results import results_path

_TIME = Format("berus-bsuite-time", 1)


class SweepFolder(RunFolder):
    """A bsuite run's folder. An id is finished once its CSV file, written last, exists."""

    def end(self) -> None:
        """Brings the record's total time up to date, unless the disk is too full for it."""
        with contextlib.suppress(OSError), self.lock.exclusive():
            if record := RunRecord.read(self.path):
                seconds = round(sum(map(self._seconds, filter(self.has, ALL_IDS))), 3)
                dataclasses.replace(record, seconds=seconds).write(self.path)

    def has(self, bsuite_id: str) -> bool:
        return results_path(self.path, bsuite_id).exists()

    def save(self, bsuite_id: str, outcome: Outcome) -> None:
        timing = {"seconds": outcome.seconds, "episodes": outcome.episodes, "steps": outcome.steps}
        _write(self._time_path(bsuite_id), _TIME.dumps(timing))
        self._failure_path(bsuite_id).unlink(missing_ok=True)
        _write(results_path(self.path, bsuite_id), outcome.csv)

    def save_failure(self, bsuite_id: str, details: str) -> Path:
        path = self._failure_path(bsuite_id)
        _write(path, details.encode(errors="replace"))
        return path

    def _seconds(self, bsuite_id: str) -> float:
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
            return float(_TIME.read(self._time_path(bsuite_id))["seconds"])
        return 0.0

    def _time_path(self, bsuite_id: str) -> Path:
        return self.path / "times" / f"{bsuite_id.replace('/', '-')}.json"

    def _failure_path(self, bsuite_id: str) -> Path:
        return self.path / "failures" / f"{bsuite_id.replace('/', '-')}.txt"


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path) as file:
            file.write(content)
    except OSError as error:
        advice = "What was finished is saved, and running again resumes"
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}. {advice}.") from None
