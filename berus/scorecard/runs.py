"""A run: one agent with one seed, found in a folder or in the folders of its shards."""

import contextlib
import dataclasses
import enum
import functools
import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from berus.errors import UsageError, unknown
from berus.files import PathLike
from berus.run_record import RunRecord, kind_of
from berus.scorecard.catalogue import ALL_IDS, CATEGORIES, EXPERIMENTS, Experiment
from berus.scorecard.results import is_results_name, read_folder
from berus.scorecard.scoring import Histories, History, episodes_run, is_finished, score
from berus.scratch import ScratchFolder

MAX_DEPTH = 3
"""How many levels of subfolders are searched for runs."""

MEAN = "mean"
ROWS = {MEAN: tuple(EXPERIMENTS), **CATEGORIES, **{name: (name,) for name in EXPERIMENTS}}
"""Everything that has a score, with the experiments that it averages."""
MNIST_ROWS = {
    row for row, names in ROWS.items() if any(EXPERIMENTS[n].task == "mnist" for n in names)
}

_SHIPPED_PREFIX = "berus:"
"""Starts the name of results that come with berus, each a zip file of a run's folder."""


class Status(enum.IntEnum):
    """How far a score can be trusted. Scores that are combined take the highest value."""

    COMPLETE = 0
    ESTIMATE = 1
    PARTIAL = 2

    @property
    def word(self) -> str:
        return self.name.lower()


class Score(NamedTuple):
    value: float
    status: Status


@dataclasses.dataclass(frozen=True)
class Run:
    name: str
    folders: tuple[str, ...]
    record: RunRecord | None
    histories: Histories

    def histories_of(self, experiment: Experiment) -> dict[str, History]:
        return {i: self.histories[i] for i in experiment.ids if i in self.histories}

    @functools.cached_property
    def missing(self) -> list[str]:
        return [bsuite_id for bsuite_id in ALL_IDS if bsuite_id not in self.histories]

    @functools.cached_property
    def unfinished(self) -> dict[str, int]:
        """The ids that stopped early, with the episodes that they ran."""
        ran = ((i, self.histories[i]) for i in ALL_IDS if i in self.histories)
        return {i: episodes_run(history) for i, history in ran if not is_finished(i, history)}

    @functools.cached_property
    def scores(self) -> dict[str, Score]:
        """The score of each of `ROWS` for which anything ran."""
        own = {
            name: Score(score(experiment, histories), self._status(experiment))
            for name, experiment in EXPERIMENTS.items()
            if (histories := self.histories_of(experiment))
        }
        return {
            row: Score(
                fmean(part.value for part in parts),
                max(part.status for part in parts) if len(parts) == len(names) else Status.PARTIAL,
            )
            for row, names in ROWS.items()
            if (parts := [own[name] for name in names if name in own])
        }

    @property
    def status(self) -> Status:
        return self.scores[MEAN].status if self.scores else Status.PARTIAL

    def mnist_pixels(self, row: str = MEAN) -> str | None:
        """The pixels that went into a row's score, if any did. bsuite's own loader signs them."""
        if not any(name in self.scores for name in MNIST_ROWS.intersection(ROWS[row])):
            return None
        return self.record.mnist_pixels if self.record else "signed"

    def _status(self, experiment: Experiment) -> Status:
        ran = tuple(self.histories_of(experiment))
        if any(bsuite_id in self.unfinished for bsuite_id in ran):
            return Status.PARTIAL
        known = {experiment.ids: Status.COMPLETE, experiment.quick_ids: Status.ESTIMATE}
        return known.get(ran, Status.PARTIAL)

    def to_dict(self) -> dict[str, Any]:
        def values(rows: Iterable[str]) -> dict[str, float]:
            return {row: self.scores[row].value for row in rows if row in self.scores}

        return {
            "experiments": values(EXPERIMENTS),
            "categories": values(CATEGORIES),
            "mean": values([MEAN]).get(MEAN),
            "complete": self.status is Status.COMPLETE,
            "status": self.status.word,
            "agent": self.record.agent if self.record else None,
            "seed": self.record.seed if self.record else None,
            "mnist_pixels": self.mnist_pixels(),
            "folders": list(self.folders),
            "coverage": {
                "finished": len(self.histories) - len(self.unfinished),
                "total": len(ALL_IDS),
                "status": {row: score.status.word for row, score in self.scores.items()},
                "unfinished": dict(self.unfinished),
                "missing": list(self.missing),
            },
        }


def settings_but_seed(record: RunRecord) -> dict[str, Any]:
    """What runs have in common when they differ only in their seed."""
    return {
        "agent": record.agent,
        "code": record.agent_digest,
        "replay": record.replay,
        "episodes": record.episodes,
        "mnist_pixels": record.mnist_pixels,
        "config": json.dumps(record.config, sort_keys=True),
    }


def load_runs(dirs: Sequence[PathLike]) -> list[Run]:
    """The runs in and under `dirs`, in the order given."""
    if not dirs:
        raise UsageError("Name at least one folder of bsuite results.")
    try:
        tops = [os.fspath(top) for top in dirs]
        found = {top: [top] if _is_shipped(top) else _run_folders(top) for top in tops}
        shards: dict[object, dict[str, RunRecord | None]] = {}
        for folder in _each_once(folder for folders in found.values() for folder in folders):
            record = None if _is_shipped(folder) else _read_record(Path(folder))
            key = (
                (record.seed, *settings_but_seed(record).values())
                if record and record.sharded
                else folder
            )
            shards.setdefault(key, {})[folder] = record
        return [_load(records, found) for records in shards.values()]
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _read_record(folder: Path) -> RunRecord | None:
    return None if kind_of(folder) == "training" else RunRecord.read(folder)


def _each_once(folders: Iterable[str]) -> list[str]:
    spellings: dict[str, str] = {}
    for folder in folders:
        spellings.setdefault(os.path.realpath(folder), folder)
    return list(spellings.values())


def _load(records: Mapping[str, RunRecord | None], found: Mapping[str, list[str]]) -> Run:
    folders = list(records)
    if _is_shipped(name := folders[0]):
        return _load_shipped(name)
    histories: dict[str, History] = {}
    for folder in folders:
        for bsuite_id, history in read_folder(Path(folder)).items():
            histories[bsuite_id] = max(histories.get(bsuite_id, history), history, key=episodes_run)
    # Shards that are all that a folder holds take its name.
    parents = [top for top, inside in found.items() if len(folders) > 1 and inside == folders]
    return Run((parents or folders)[0], tuple(folders), records[folders[0]], histories)


def _load_shipped(name: str) -> Run:
    """Its agent takes the name too, so that it never counts as a seed of the user's own run."""
    with unpack_shipped(name) as folder:
        record, histories = RunRecord.read(folder), read_folder(folder)
    return Run(name, (name,), record and dataclasses.replace(record, agent=name), histories)


def _run_folders(top: str) -> list[str]:
    if not os.path.isdir(top):
        problem = "is not a folder" if os.path.exists(top) else "does not exist"
        raise UsageError(f"{top} {problem}. Name a folder that holds bsuite results.")
    folders = _search(top, MAX_DEPTH)
    if not folders:
        raise UsageError(
            f"There are no bsuite results (bsuite_id_-_*.csv) in {top} or {MAX_DEPTH} levels "
            f"below it. `berus bsuite AGENT SELECTOR --out DIR` writes them."
        )
    return folders


def _search(folder: str, depth: int) -> list[str]:
    """A run's folder may hold further runs, as after a later command with `--seeds`."""
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    has_results = any(is_results_name(entry.name) for entry in entries)
    children = [e.path for e in entries if depth and e.name[0] != "." and e.is_dir()]
    if has_results:
        children = [child for child in children if os.access(child, os.R_OK | os.X_OK)]
    inside = [run for child in children for run in _search(child, depth - 1)]
    is_run = has_results or (not inside and kind_of(Path(folder)) == "bsuite")
    return [folder] * is_run + inside


def _is_shipped(name: str) -> bool:
    return name.startswith(_SHIPPED_PREFIX) and not os.path.exists(name)


@contextlib.contextmanager
def unpack_shipped(name: str) -> Iterator[Path]:
    """A temporary folder with the results that `name`, such as "berus:dqn", stands for."""
    files = resources.files(__package__).joinpath("results").iterdir()
    archives = {_SHIPPED_PREFIX + file.name.removesuffix(".zip"): file for file in files}
    if name not in archives:
        raise unknown("set of shipped results", name, sorted(archives))
    with ScratchFolder() as folder:
        with archives[name].open("rb") as file, zipfile.ZipFile(file) as archive:
            archive.extractall(folder)
        yield folder
