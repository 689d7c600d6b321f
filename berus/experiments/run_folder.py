"""The folder of one run, of bsuite or of training: which files are berus's, and what resumes."""

import contextlib
import dataclasses
import difflib
import fnmatch
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import filelock

from berus.agents.runtime.checkpoint import STATE, Checkpoint, checkpoint_files
from berus.agents.runtime.saved_policy import BEST_POLICY, LAST_POLICY
from berus.errors import UsageError
from berus.experiments.resuming import Plan, Plans, changed_settings
from berus.files import atomic_write, drafts_of
from berus.run_record import AGENT_COPY, RECORD_NAME, DamagedRecord, Kind, RunRecord, kind_of
from berus.run_result import RESULT_NAME
from berus.scorecard.catalogue import EXPERIMENTS

Agent = TypeVar("Agent")

CHECKPOINT = "checkpoint"
FORCE = "choose another --out, or add --force to delete that run's files and start again"

_MAX_DIFF_LINES = 40
_IDS = [f"{name}-{'[0-9]' * digits}" for name in EXPERIMENTS for digits in (1, 2)]
_RESULTS: dict[Kind, list[str]] = {
    "bsuite": [f"bsuite_id_-_{name}.csv" for name in _IDS],
    "training": [
        f"{CHECKPOINT}/{STATE}",
        BEST_POLICY,
        LAST_POLICY,
        *(f"logs/{label}/logs.csv" for label in ("train", "learner", "evaluation")),
    ],
}
"""The patterns of the files that hold results, which only --force deletes."""
_OTHERS: dict[Kind, list[str]] = {
    "bsuite": [*(f"times/{n}.json" for n in _IDS), *(f"failures/{n}.txt" for n in _IDS)],
    "training": [
        *checkpoint_files(CHECKPOINT),
        f"tensorboard/events.out.tfevents.{'[0-9]' * 10}.{'[0-9]' * 9}",
        "curve.png",
        RESULT_NAME,
    ],
}

_LOCK_TIMEOUT_SECONDS = 60


def stored_record(folder: Path, kind: Kind, with_results: bool = True) -> RunRecord | None:
    """The record of a run of that kind, if it has results to resume from. It takes no lock."""
    with contextlib.suppress(UsageError, OSError):
        record = RunRecord.read(folder)
        if record and record.kind == kind and (not with_results or _has_results(folder, kind)):
            return record
    return None


def name_to_resume(agent: Agent, records: Iterable[RunRecord | None]) -> Agent | str:
    """`agent`, unless one of these runs was begun under that name by an agent since renamed."""
    for record in records:
        if record and isinstance(agent, str) and record.former_name == agent:
            warnings.warn(
                f"The agent that began this run as {agent} is now called {record.agent}, and goes "
                f"on with it. For today's {agent}, choose another --out.",
                stacklevel=3,
            )
            return record.agent
    return agent


def checkpointed_steps(folder: Path) -> int | None:
    """The step from which the training run in `folder` can go on, if it can."""
    with contextlib.suppress(UsageError, OSError, KeyError):
        checkpoint = Checkpoint.read(folder / CHECKPOINT)
        if checkpoint.agent is not None:
            return checkpoint.steps
    return None


def training_files(folder: Path) -> list[Path]:
    """The files of the training run in `folder`, and none of the user's."""
    record = RunRecord.read(folder)
    patterns = [RECORD_NAME, *_patterns("training", record.has_agent_copy)] if record else []
    return list(_matches(folder, patterns))


class FolderLock:
    """Keeps two runs out of one folder. The system frees the lock when its process dies.

    The shards of a sweep share a folder: each locks its own `part` of the same number of `parts`.
    """

    def __init__(self, folder: Path, part: int = 0, parts: int = 1) -> None:
        self._folder = folder
        self._locks = folder / ".locks"
        self._suffix = f"-of-{parts}.lock"
        self._own = filelock.FileLock(self._locks / f"{part}{self._suffix}", timeout=0)

    def __enter__(self) -> "FolderLock":
        try:
            self._locks.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot use {self._folder} as a folder: {error.strerror}.") from None
        with self.exclusive():
            if any(not name.endswith(self._suffix) for name in self.others()):
                raise self._in_use()
            try:
                self._own.acquire()
            except filelock.Timeout:
                raise self._in_use() from None
        return self

    def __exit__(self, *_: object) -> None:
        self._own.release()

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Makes the other shards wait, for a brief change to the files that all of them share."""
        try:
            held = filelock.FileLock(self._locks / "gate.lock").acquire(_LOCK_TIMEOUT_SECONDS)
        except filelock.Timeout:
            raise self._in_use() from None
        with held:
            yield

    def others(self) -> list[str]:
        """The lock files that other processes hold. Call it only within `exclusive`."""
        own = Path(self._own.lock_file).name
        return [p.name for p in self._locks.glob("*-of-*.lock") if p.name != own and _is_held(p)]

    def _in_use(self) -> UsageError:
        return UsageError(
            f"{self._folder} is in use by another run. Wait for it to end, or choose another --out."
        )


def _is_held(path: Path) -> bool:
    try:
        with filelock.FileLock(path, timeout=0):
            return False
    except filelock.Timeout:
        return True


class RunFolder:
    """Starts or resumes the run in `path`. It deletes only files that `run.json` accounts for."""

    def __init__(self, path: Path, kind: Kind, lock: FolderLock, agent_text: bytes | None) -> None:
        self.path = path
        self.lock = lock
        self._kind = kind
        self._agent_text = agent_text
        self._found_record: RunRecord | None = None
        """The record that `choose` found."""
        self._pending_record: RunRecord | None = None
        """The record to write once edited code has learned something."""

    def choose(
        self, plans: Plans, force: bool, may_go_on: Callable[[], bool] = lambda: False
    ) -> Plan:
        """Picks the new run or the resumed one. Changes nothing; raises UsageError for a conflict.

        An edited agent may continue from a checkpoint if `may_go_on()`, since fixing a bug should
        not cost a long run. But finished results are never reported as the edited agent's.
        """
        with self.lock.exclusive():
            kind = kind_of(self.path)
            self._found_record = self._readable_record() if kind else None
            self._refuse_others_files()
            if kind is None:
                return plans.start()
            has_results = _has_results(self.path, kind)
            plan = (plans.resumed if has_results else None) or plans.start()
            conflicts, edits = self._differences(plan)
            if edits and force and not conflicts and isinstance(plan, Plan):
                if self.lock.others():
                    raise self._in_use(edits.values())
                return plan._replace(resumes=False)
            if "agent" in edits and not may_go_on():
                conflicts += [*edits.values(), *self._changed_lines()]
            if not conflicts and isinstance(plan, Plan):
                return plan._replace(resumes=has_results or bool(self.lock.others()))
            if self.lock.others():
                raise self._in_use(conflicts)
            if has_results and not force:
                listing = "".join(f"\n  {line}" for line in conflicts)
                raise UsageError(
                    f"{self.path} holds a different run:{listing}\nNothing there was changed. "
                    f"Ask for the run as it was, {FORCE}."
                )
            return plans.start()

    def start(self, plan: Plan) -> None:
        """Replaces the run that is there. Another shard may have done just that meanwhile."""
        with self.lock.exclusive():
            if self.lock.others() and (old := self._readable_record()):
                if not (plan.conflicts(old) or plan.edits(old)):
                    return
                if old != self._found_record:
                    raise self._in_use(plan.conflicts(old) or plan.edits(old).values())
            # The old record stays until its files are gone, so none is ever unaccounted for.
            owned = self._owned()
            _delete(self.path, [*owned, *map(drafts_of, [RECORD_NAME, *owned])])
            self._write(plan.record)

    def resume(self, plan: Plan) -> None:
        """Updates the record. The hashes of edited code wait for `adopt_edits`."""
        with self.lock.exclusive():
            old = RunRecord.read(self.path)
            assert old is not None
            if not self.lock.others():
                _delete(self.path, map(drafts_of, [RECORD_NAME, *_patterns(old.kind, True)]))
            edits = list(plan.edits(old).values())
            # A framework has a version on record only if something in that process had imported it.
            both = old.versions.keys() & plan.record.versions.keys()
            versions = (
                {name: x.versions[name] for name in sorted(both)} for x in (old, plan.record)
            )
            if changes := edits + changed_settings(*versions):
                advice = " To start again, choose another --out or add --force." if edits else ""
                message = f"Since {self.path} was begun: {'; '.join(changes)}.{advice}"
                warnings.warn(message, stacklevel=2)
            if names := ", ".join(plan.unverifiable(old)):
                warnings.warn(
                    f"{self.path} comes from an earlier berus, whose hash of {names} cannot be "
                    "checked. The run resumes. If you have edited that code, choose another --out.",
                    stacklevel=2,
                )
            self._pending_record = dataclasses.replace(
                plan.record,
                has_agent_copy=old.has_agent_copy or plan.record.has_agent_copy,
                former_name=old.former_name,
                versions=old.versions,
                sharded=old.sharded or plan.record.sharded,
                seconds=old.seconds,
                init_from=old.init_from,
                edited_at=old.edited_at,
            )
            if edits:
                fields = "agent_digest", "environment_digest", "digest_version", "has_agent_copy"
                code = {name: getattr(old, name) for name in fields}
                dataclasses.replace(self._pending_record, **code).write(self.path)
                return
            if self._pending_record != old:
                self._write(self._pending_record)
            self._pending_record = None

    def adopt_edits(self, step: int) -> None:
        """Records that edited code, if any, ran from `step` on. Call it before each checkpoint."""
        if record := self._pending_record:
            self._write(dataclasses.replace(record, edited_at=[*record.edited_at, step]))
            self._pending_record = None

    def _owned(self) -> list[str]:
        """The patterns of the files that the folder's record accounts for."""
        if (kind := kind_of(self.path)) is None:
            return []
        record = self._readable_record()
        return _patterns(kind, record.has_agent_copy if record else self._agent_text is not None)

    def _readable_record(self) -> RunRecord | None:
        with contextlib.suppress(DamagedRecord):
            return RunRecord.read(self.path)
        return None

    def _in_use(self, differences: Iterable[str]) -> UsageError:
        listing = "; ".join(differences)
        return UsageError(f"{self.path} is in use by shards of a different run: {listing}")

    def _write(self, record: RunRecord) -> None:
        record.write(self.path)
        if self._agent_text is not None:
            with atomic_write(self.path / AGENT_COPY) as file:
                file.write(self._agent_text)

    def _differences(self, plan: Plan | UsageError) -> tuple[list[str], dict[str, str]]:
        try:
            old = RunRecord.read(self.path)
        except DamagedRecord as error:
            return [str(error)], {}
        assert old is not None
        if isinstance(plan, UsageError):
            return [str(plan)], {}
        conflicts = plan.conflicts(old)
        is_the_same_agent = (old.kind, old.agent) == (plan.record.kind, plan.record.agent)
        return conflicts, plan.edits(old) if is_the_same_agent or not conflicts else {}

    def _refuse_others_files(self) -> None:
        wanted = _patterns(self._kind, self._agent_text is not None)
        ours = [RECORD_NAME, *owned] if (owned := self._owned()) else []
        found = list(_matches(self.path, (p for p in [RECORD_NAME, *wanted] if p not in ours)))
        folders = {parent for pattern in wanted for parent in Path(pattern).parents}
        found += [p for name in sorted(folders) if (p := self.path / name).is_file()]
        if found:
            names = [path.relative_to(self.path).as_posix() for path in found]
            raise UsageError(
                f"{self.path} holds {', '.join(names[:3])}{', ...' * (len(names) > 3)}, which "
                f"this run would write over, and no {RECORD_NAME} of berus's accounts for. Choose "
                "another --out, or move such files away. berus deletes only what it wrote."
            )

    def _changed_lines(self) -> list[str]:
        """The start of a unified diff of the agent's file."""
        copy = self.path / AGENT_COPY
        if self._agent_text is None or not copy.exists():
            return []
        texts = copy.read_bytes(), self._agent_text
        before, after = (text.decode(errors="replace").splitlines() for text in texts)
        lines = list(difflib.unified_diff(before, after, n=1, lineterm=""))[2:]
        return lines if len(lines) <= _MAX_DIFF_LINES else [*lines[:_MAX_DIFF_LINES], "..."]


def _patterns(kind: Kind, has_agent_copy: bool) -> list[str]:
    return list(dict.fromkeys([*_RESULTS[kind], *_OTHERS[kind], *[AGENT_COPY] * has_agent_copy]))


def _has_results(folder: Path, kind: Kind) -> bool:
    return any(_matches(folder, _RESULTS[kind]))


def _matches(folder: Path, patterns: Iterable[str]) -> Iterator[Path]:
    """As `glob` would give them, but each subfolder is listed once."""
    names: dict[str, list[str]] = {}
    for pattern in patterns:
        place, _, name = pattern.rpartition("/")
        names.setdefault(place, []).append(fnmatch.translate(name))
    for place, own in names.items():
        matcher = re.compile("|".join(own))
        yield from (p for p in folder.glob(str(Path(place, "*"))) if matcher.match(p.name))


def _delete(folder: Path, patterns: Iterable[str]) -> None:
    """Also removes the subfolders that this leaves empty."""
    for path in list(_matches(folder, patterns)):
        path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            for parent in path.relative_to(folder).parents[:-1]:
                (folder / parent).rmdir()
