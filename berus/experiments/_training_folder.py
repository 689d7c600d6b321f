"""The folder of one training run."""

import contextlib
import dataclasses
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from berus._errors import UsageError
from berus._files import Format
from berus.agents._checkpoint import Checkpoint
from berus.agents._saved_policy import BEST_POLICY, LAST_POLICY
from berus.experiments._differences import changed_settings, refusal

_FORMAT = Format("berus-training-run", 1)
_RECORD = "run.json"
_STARTING = ".starting"
"""Marks a folder in which a start was cut short, so that nothing there is worth keeping."""
_OUTPUTS = ("checkpoint", "logs", "tensorboard", "curve.png", BEST_POLICY, LAST_POLICY)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingRecord:
    """`run.json`. What a run was begun with."""

    agent: str
    agent_digest: str | None
    environment: str
    environment_digest: str | None
    config: dict[str, Any]
    seed: int
    envs: int
    replay: str
    versions: dict[str, str]
    init_from: str | None = None
    players: dict[str, str] = dataclasses.field(default_factory=dict)
    shared_weights: bool = False
    actors: int | None = None
    """Their number may change from one command to the next, but not whether there are any."""

    @classmethod
    def read(cls, folder: Path) -> "TrainingRecord":
        try:
            return cls(**_FORMAT.read(folder / _RECORD))
        except (FileNotFoundError, NotADirectoryError):
            raise UsageError(f"{folder} is not a training run: it has no {_RECORD}.") from None
        except ValueError as error:
            raise UsageError(str(error)) from None
        except TypeError as error:
            raise UsageError(f"{folder / _RECORD} is damaged: {error}") from None

    def write(self, folder: Path) -> None:
        _FORMAT.write(folder / _RECORD, dataclasses.asdict(self))

    def changes_to(self, new: "TrainingRecord") -> list[str]:
        """What bars `new` from resuming this run."""
        for part in ("agent", "environment"):
            was, now = getattr(self, part), getattr(new, part)
            digests = getattr(self, f"{part}_digest"), getattr(new, f"{part}_digest")
            # The same code with the same options is the same thing, by whichever path it is named.
            same_code = digests[0] == digests[1] and None not in digests
            if was != now and not (same_code and was.partition("?")[2] == now.partition("?")[2]):
                return changed_settings({part: was}, {part: now})
        if (self.actors is None) != (new.actors is None):
            [change] = changed_settings({"actors": self.actors}, {"actors": new.actors})
            return [f"{change}. To go on from its weights, use --init-from and another --out."]
        names = "seed", "envs", "replay", "players", "shared_weights"
        before, after = ({name: getattr(run, name) for name in names} for run in (self, new))
        return changed_settings(before, after) + changed_settings(self.config, new.config)

    def drift_to(self, new: "TrainingRecord") -> list[str]:
        """What deserves only a warning: a fix to one's own code should not cost a long run."""
        edited = [
            f"the code of {name} has changed"
            for name, was, now in (
                (new.agent, self.agent_digest, new.agent_digest),
                (new.environment, self.environment_digest, new.environment_digest),
            )
            if was != now
        ]
        return edited + changed_settings(self.versions, new.versions)


def checkpoint_folder(folder: Path) -> Path:
    return folder / "checkpoint"


def find_checkpoint(folder: Path, record: TrainingRecord) -> Checkpoint | None:
    """The checkpoint to resume from, or None if there is no run. It changes nothing in `folder`.

    A new run writes its first checkpoint before its record, so a record without one is damage.
    """
    if (folder / _STARTING).exists():
        return None
    if not (folder / _RECORD).exists():
        if found := [name for name in _OUTPUTS if (folder / name).exists()]:
            raise refusal(folder, [f"no {_RECORD} says what wrote {', '.join(found)}"])
        return None
    old = TrainingRecord.read(folder)
    if changes := old.changes_to(record):
        raise refusal(folder, changes)
    if record.init_from not in (None, old.init_from):
        message = f"{folder} already holds a run, so --init-from {record.init_from} has no effect."
        warnings.warn(message, stacklevel=2)
    if drift := old.drift_to(record):
        warnings.warn(f"Since {folder} was begun: {'; '.join(drift)}.", stacklevel=2)
    return Checkpoint.read(checkpoint_folder(folder))


@contextlib.contextmanager
def starting(folder: Path, record: TrainingRecord) -> Iterator[None]:
    """Deletes what training writes, and nothing else. The block writes the first checkpoint."""
    (folder / _STARTING).touch()
    for path in (folder / name for name in _OUTPUTS):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    yield
    record.write(folder)
    (folder / _STARTING).unlink()
