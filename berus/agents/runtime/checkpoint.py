"""A folder that always holds one whole checkpoint: a state file, and the table that it names."""

import uuid
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from berus.errors import UsageError
from berus.files import Format, PathLike, drafts_of
from berus.state_files import read_state, write_state

_FORMAT = Format("berus-checkpoint", 1)
STATE = "state.npz"
_REPLAY = f"replay-{'[0-9a-f]' * 8}.npz"


class Checkpoint(NamedTuple):
    state: dict[str, Any]
    replay: Path | None
    folder: Path = Path()

    @classmethod
    def read(cls, directory: PathLike) -> "Checkpoint":
        folder = Path(directory).expanduser()
        try:
            state = read_state(folder / STATE, _FORMAT)
        except (FileNotFoundError, NotADirectoryError):
            raise UsageError(f"{folder / STATE} is missing.") from None
        except ValueError as error:
            raise UsageError(str(error)) from None
        name = state.pop("replay")
        return cls(state, None if name is None else folder / Path(name).name, folder)


class _Tables(Protocol):
    def save(self, path: PathLike) -> None: ...


def checkpoint_files(folder: str) -> list[str]:
    """The patterns of all that `write_checkpoint` keeps in a folder."""
    return [f"{folder}/{STATE}", f"{folder}/{_REPLAY}"]


def write_checkpoint(directory: PathLike, state: dict[str, Any], replay: _Tables | None) -> None:
    """Renaming the state file is the one moment at which the new checkpoint replaces the old."""
    folder = Path(directory).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    name = None
    if replay is not None:
        name = f"replay-{uuid.uuid4().hex[:8]}.npz"
        replay.save(folder / name)
    write_state(folder / STATE, _FORMAT, {**state, "replay": name})
    for pattern in (_REPLAY, drafts_of(_REPLAY), drafts_of(STATE)):
        for path in folder.glob(pattern):
            if path.name != name:
                path.unlink()
