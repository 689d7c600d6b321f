"""`run.json`: what produced the bsuite results in a folder."""

import dataclasses
from pathlib import Path
from typing import Any

from berus._errors import UsageError
from berus._files import Format

RECORD_NAME = "run.json"
_FORMAT = Format("berus-bsuite-run", 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunRecord:
    agent: str
    """A built-in name, or the factory as the user named it."""
    agent_digest: str | None = None
    """A hash of a user's agent code; None for a built-in agent."""
    config: dict[str, Any]
    """Every option of an agent definition, or the keywords given to a factory."""
    seed: int
    replay: str = "embedded"
    episodes: int | None = None
    """The cap on episodes per id, if there was one."""
    stop_when_solved: bool = False
    sharded: bool = False
    """Whether other folders may hold other ids of the same run."""
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0
    """The time that the finished ids took, added up."""

    def write(self, folder: Path) -> None:
        _FORMAT.write(folder / RECORD_NAME, dataclasses.asdict(self))

    @classmethod
    def read(cls, folder: Path) -> "RunRecord | None":
        """The folder's record, or None if it has none, as when bsuite's own logger wrote it."""
        path = folder / RECORD_NAME
        if not path.exists():
            return None
        try:
            return cls(**_FORMAT.read(path))
        except ValueError as error:
            raise UsageError(str(error)) from None
        except TypeError as error:
            raise UsageError(f"{path} is damaged: {error}") from None
