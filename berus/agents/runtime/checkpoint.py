"""Writes the state of a `Saveable` to a folder, which holds one whole checkpoint at every moment.

The folder has a state file, and a file for each replay in the state. Replay files get new names
each time, and the state file refers to them, so renaming it replaces the whole checkpoint at once.
A large replay also has parts, which later checkpoints share for as long as their rows are in use.
"""

import contextlib
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from berus.errors import UsageError
from berus.files import Format, PathLike, drafts_of
from berus.readings import version_1_readings
from berus.replay.checkpointing import LiveReplay
from berus.replay.parts import PART_FILES, parts_in
from berus.specs import EnvironmentSpec
from berus.state_files import read_state, write_state

STATE = "state.npz"

_FORMAT = Format("berus-checkpoint", 2)
_SUFFIX = "[0-9a-f]" * 8
_REPLAY = f"replay-{_SUFFIX}.npz"
_VERSION_1_MEMBER = f"team-{_SUFFIX}/[0-9]*"
_PATTERNS = (STATE, _REPLAY, PART_FILES, *(f"{_VERSION_1_MEMBER}/{x}" for x in (STATE, _REPLAY)))


class Checkpoint(NamedTuple):
    """What a checkpoint folder holds."""

    state: dict[str, Any]
    """The agent's state under "agent", its "readings", and a training run's "training"."""

    @classmethod
    def read(cls, directory: PathLike) -> "Checkpoint":
        """Raises UsageError if the state file is missing or damaged. It opens no replay file."""
        folder = Path(directory).expanduser()
        state = _read(folder)
        is_version_1 = "replay" in state
        return cls(_from_version_1(state, folder) if is_version_1 else state)

    @property
    def agent(self) -> Any:
        """The state for the agent's `restore`. None if the agent could not be saved."""
        return self.state["agent"]

    @property
    def is_of_the_former_generalist(self) -> bool:
        """Whether it has the weights of `bsuite_specialist`, which berus 0.1.0 named so."""
        networks = self.agent.get("networks") if isinstance(self.agent, Mapping) else None
        return isinstance(networks, Mapping) and networks.keys() >= {"sight", "recall"}

    def readings(self, spec: EnvironmentSpec) -> Mapping[str, str]:
        """How the weights read each field of an environment with that spec."""
        return self.state["readings"] if "readings" in self.state else version_1_readings(spec)

    @property
    def steps(self) -> int:
        """The environment steps that the training run had taken."""
        return int(self.state["training"]["counts"].get("steps", 0))

    @property
    def has_dropped_replay(self) -> bool:
        """Whether the training run has left its replay tables out, to save room."""
        return bool(self.state["training"].get("dropped_replay"))


def without_replays(state: Any) -> tuple[Any, bool]:
    """The state with None in place of each replay, and whether it had any."""
    found = []

    def visit(part: Any) -> Any:
        if isinstance(part, LiveReplay):
            found.append(part)
            return None
        if isinstance(part, Mapping):
            return {key: visit(value) for key, value in part.items()}
        return list(map(visit, part)) if isinstance(part, list) else part

    return visit(state), bool(found)


def has_replay_files(directory: Path) -> bool:
    return any(directory.glob(_REPLAY))


def write_checkpoint(directory: PathLike, state: Mapping[str, Any]) -> None:
    """Replaces the checkpoint in `directory`, and then deletes the files of earlier ones."""
    folder = Path(directory).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    current = {folder / STATE}

    def write_replay(leaf: Any) -> str | None:
        if not isinstance(leaf, LiveReplay):
            return None
        path = folder / f"replay-{uuid.uuid4().hex[:8]}.npz"
        current.update([path], (folder / name for name in leaf.save(path, parts_in(folder))))
        return path.name

    before = _files_in(folder)
    try:
        write_state(folder / STATE, _FORMAT, state, write_replay)
    except Exception:  # On a full disk, the next attempt needs that room.
        for path in _files_in(folder) - before - {folder / STATE}:
            path.unlink()
        raise
    for path in _files_in(folder) - current:
        path.unlink()
    for subfolder in (*folder.glob(_VERSION_1_MEMBER), *folder.glob(f"team-{_SUFFIX}")):
        with contextlib.suppress(OSError):  # It stays if a file of the user's is in it.
            subfolder.rmdir()


def delete_checkpoint(directory: Path) -> None:
    for path in _files_in(directory):
        path.unlink()


def checkpoint_files(folder: str) -> list[str]:
    """The patterns of all the files of a checkpoint in `folder`, in any version of the format."""
    return [f"{folder}/{pattern}" for pattern in _PATTERNS]


def _files_in(folder: Path) -> set[Path]:
    patterns = (*_PATTERNS, *map(drafts_of, _PATTERNS))
    return {path for pattern in patterns for path in folder.glob(pattern)}


def _read(folder: Path) -> dict[str, Any]:
    try:
        return dict(read_state(folder / STATE, _FORMAT))
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(f"{folder / STATE} is missing.") from None
    except ValueError as error:
        raise UsageError(str(error)) from None


def _from_version_1(old: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Version 1 has a key for each kind of agent, and always a "replay" key beside it.

    Each member of a team has a checkpoint of its own there, in a subfolder.
    """
    agent = None
    if "agent" in old:
        replay = {} if old["replay"] is None else {"replay": folder / Path(old["replay"]).name}
        # With several environments, a NumPy agent's weights also had the `Situation.place` of each.
        weights = {name: x for name, x in old["agent"]["networks"].items() if name != "_places"}
        agent = {**old["agent"], "networks": weights, **replay}
    elif "actor" in old:
        agent = {"actor": old["actor"]}
    elif "team" in old:
        groups: dict[int, list[Any]] = {}
        for name, number in sorted(old["team"]["members"].items()):
            groups.setdefault(number, []).append(name)
        team = folder / Path(old["team"]["folder"]).name
        members = [
            {"agents": names, "state": Checkpoint.read(team / str(number)).agent}
            for number, names in groups.items()
        ]
        agent = {"members": members}
    return {"agent": agent, **({"training": old["training"]} if "training" in old else {})}
