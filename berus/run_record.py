"""`run.json`: what produced the results in a folder, be they of bsuite or of training."""

import contextlib
import dataclasses
import importlib.metadata
import json
import platform
import re
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from berus.errors import UsageError
from berus.files import Format, NewerFormat
from berus.user_code import FileCode

Kind = Literal["bsuite", "training"]

RECORD_NAME = "run.json"
AGENT_COPY = "agent.py.txt"
VERSION_1 = "v1:"
"""Starts a hash of code that a record of version 1 held. Those were computed differently."""
DIGEST_VERSION = 3
"""From 3 on, the hash of code that uses berus's classes stays the same when berus changes."""

_VERSION = 2
_ONLY = {
    "bsuite": ("episodes", "stop_when_solved", "sharded", "seconds", "mnist_pixels"),
    "training": (
        *("environment", "environment_digest", "envs", "actors", "init_from", "edited_at"),
        *("players", "player_configs", "shared_weights"),
        *("eval_sets", "eval_episodes", "eval_episode_limit"),
        *("action_mask", "readings", "steps", "task", "final_episodes"),
        *("dataset", "dataset_digest"),
        *("demonstrations", "demonstrations_digest", "demonstration_share"),
    ),
}
"""The fields that only one kind of run stores."""
_HEADER = re.compile(rb'"format"\s*:\s*"berus-(bsuite|training)-run"')
_TYPES = {
    **{"agent": str, "config": dict, "seed": int, "versions": dict, "digest_version": int},
    **{"action_mask": bool, "readings": dict, "mnist_pixels": str},
}
_MAX_BYTES = 16 * 2**20
_OBJECT = re.compile(r"'\S+ [0-9a-f]{16}'")
"""How a config describes an object: its name and its fingerprint."""
_LIBRARIES = ("berus", "bsuite", "dm-env", "numpy")
_FRAMEWORKS = ("jax", "sonnet", "tensorflow", "torch")


class DamagedRecord(UsageError):
    """A `run.json` that berus wrote, and cannot read."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunRecord:
    kind: Kind = "bsuite"
    agent: str
    """A built-in name, or the user's code as they named it."""
    former_name: str | None = None
    """The name under which the run was begun, if the built-in agent has since been renamed."""
    agent_digest: str | None = None
    """A hash of the user's code for the agent and any players; None if all are built in."""
    digest_version: int = DIGEST_VERSION
    """How the hashes of code, and those of the `objects` in `config`, were computed."""
    has_agent_copy: bool = False
    """Whether berus keeps a copy of the agent's file in the folder."""
    config: dict[str, Any]
    """Every option of an agent definition, or the keywords given to a factory."""
    objects: list[str] = dataclasses.field(default_factory=list)
    """The options that JSON cannot give back, such as functions. `config` only describes them."""
    seed: int = 0
    replay: str = "embedded"
    versions: dict[str, str] = dataclasses.field(default_factory=dict)

    episodes: int | None = None
    """The cap on episodes per id, if there was one."""
    stop_when_solved: bool = False
    mnist_pixels: str = "signed"
    sharded: bool = False
    """Whether other folders may hold other ids of the same run."""
    seconds: float = 0.0
    """The time that the finished ids took, added up."""

    environment: str | None = None
    environment_digest: str | None = None
    steps: int | None = None
    """The budget: the most steps that a command has asked for. Version 1 did not store it."""
    task: dict[str, Any] | None = None
    """The fields of a `berus.suites.Task`, if the environment was named through a suite."""
    envs: int = 1
    action_mask: bool = False
    """Whether a mask from `info` or from `action_masks()` is added to the observation."""
    readings: dict[str, str] = dataclasses.field(default_factory=dict)
    """The readings that the user chose, by path. The checkpoint has those of all fields."""
    actors: int | None = None
    players: dict[str, str] = dataclasses.field(default_factory=dict)
    player_configs: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    shared_weights: bool = False
    eval_sets: dict[str, list[str]] | None = None
    """None for the default set, and if a callable was among them."""
    eval_episodes: int | None = None
    eval_episode_limit: int | None = None
    final_episodes: int | None = None
    dataset: str | None = None
    """With one, the run is offline, and its steps are updates."""
    dataset_digest: str | None = None
    demonstrations: str | None = None
    demonstrations_digest: str | None = None
    demonstration_share: float | None = None
    init_from: str | None = None
    edited_at: list[int] = dataclasses.field(default_factory=list)
    """The steps from which the run went on with changed code."""

    def write(self, folder: Path) -> None:
        others = _ONLY["training" if self.kind == "bsuite" else "bsuite"]
        content = {name: x for name, x in vars(self).items() if name not in ("kind", *others)}
        _format(self.kind).write(folder / RECORD_NAME, content)

    def builder_code(self, folder: Path, policy: Mapping[str, Any]) -> FileCode | None:
        """The run's copy of its builder's file, as if it were where it was in training."""
        if "agent_folder" not in policy or not (folder / AGENT_COPY).is_file():
            return None
        path, _, member = self.agent.rpartition(":")
        file = (folder.resolve() / policy["agent_folder"] / Path(path).name).resolve()
        code = FileCode(file, member, (folder / AGENT_COPY).read_bytes())
        try:
            is_same = code.digest() == self.agent_digest
        except UsageError as error:
            raise UsageError(
                f"{error}\nThat is the run's copy of the file. The modules that it imports are not "
                f"copied: put them in {file.parent}, or on PYTHONPATH."
            ) from None
        if not is_same:
            message = f"A module that {path} imports is not as it was when {folder} was trained."
            warnings.warn(message, stacklevel=2)
        return code

    @classmethod
    def read(cls, folder: Path) -> "RunRecord | None":
        """None if berus wrote no record there. Raises UsageError if it is damaged or too new."""
        path = folder / RECORD_NAME
        if (kind := kind_of(folder)) is None:
            if path.is_file() and not _is_json(path):
                raise UsageError(f"{path} is damaged or not berus's. Move it away, or put it back.")
            return None
        try:
            content = _format(kind).read(path)
            record = cls(kind=kind, **{"digest_version": 2, **content})
        except NewerFormat as error:
            raise UsageError(str(error)) from None
        except ValueError as error:
            raise DamagedRecord(str(error)) from None
        except TypeError as error:
            raise DamagedRecord(f"{path} is damaged: {error}") from None
        for field, wanted in _TYPES.items():
            if not isinstance(getattr(record, field), wanted):
                raise DamagedRecord(f"{path} is damaged: {field} is no {wanted.__name__}.")
        return _renamed(record if "objects" in content else _from_version_1(record))


def current_versions(replay: str) -> dict[str, str]:
    """The versions of Python, berus, its core libraries and the frameworks that are imported."""
    found = {
        "python": platform.python_version(),
        "platform": f"{sys.platform}-{platform.machine()}",
    }
    for name in (*_LIBRARIES, "dm-reverb") if replay == "reverb" else _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    for name in _FRAMEWORKS:
        if name in sys.modules:
            found[name] = str(sys.modules[name].__version__)
    return found


def kind_of(folder: Path) -> Kind | None:
    """What the folder's record says that it is, even if the rest of it is damaged."""
    try:
        with (folder / RECORD_NAME).open("rb") as file:
            header = _HEADER.search(file.read(_MAX_BYTES).replace(b"\0", b""))  # As in UTF-16.
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    return None if header is None else "bsuite" if header[1] == b"bsuite" else "training"


def _is_json(path: Path) -> bool:
    try:
        json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return False
    return True


def _format(kind: Kind) -> Format:
    return Format(f"berus-{kind}-run", _VERSION)


def _renamed(record: RunRecord) -> RunRecord:
    """What berus 0.1.0 called `generalist` is `bsuite_specialist`.

    Its options tell which is meant. Only that release stored none for a player.
    """

    def name(agent: str, config: Mapping[str, Any]) -> str:
        is_former = agent == "generalist" and ("map_capacity" in config or not config)
        return "bsuite_specialist" if is_former else agent

    agent = name(record.agent, record.config)
    return dataclasses.replace(
        record,
        agent=agent,
        former_name=record.former_name if agent == record.agent else record.agent,
        players={k: name(x, record.player_configs.get(k, {})) for k, x in record.players.items()},
    )


def _from_version_1(record: RunRecord) -> RunRecord:
    return dataclasses.replace(
        record,
        digest_version=1,
        has_agent_copy=record.kind == "bsuite" and ".py:" in record.agent,
        agent_digest=record.agent_digest and f"{VERSION_1}{record.agent_digest}",
        environment_digest=record.environment_digest and f"{VERSION_1}{record.environment_digest}",
        objects=[name for name, value in record.config.items() if _OBJECT.search(repr(value))],
    )
