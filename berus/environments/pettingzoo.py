"""`pettingzoo:ID`: whatever PettingZoo's registries hold."""

import importlib
from collections.abc import Mapping
from typing import Any

import dm_env

from berus.config import checked
from berus.environments.source import require
from berus.errors import UsageError, unknown
from berus.wrappers import PettingZooWrapper


def load(task: str, seed: int, options: Mapping[str, Any]) -> dm_env.Environment:
    """`task` is an id, or `module:id`. It is the parallel form, if there is one."""
    zoo = require("pettingzoo", "pettingzoo")
    module, _, name = task.rpartition(":")
    keywords = dict(options)
    state, turns = (
        checked(k, keywords.pop(k, False), bool) for k in ("global_state", "turn_based")
    )
    if name.startswith("mpe/"):
        require("mpe2", "pettingzoo")
    errors = importlib.import_module("pettingzoo.env_registry.exceptions")
    try:
        if module:
            importlib.import_module(module)
        kind, spec = _find(zoo, errors, name, turns)
        environment = zoo.make(kind, spec, **keywords)
    except (errors.FailedToImport, ImportError, TypeError) as error:
        raise UsageError(f"Cannot load pettingzoo:{task}: {error}") from None
    return PettingZooWrapper(environment, seed, global_state=state)


def _find(zoo: Any, errors: Any, name: str, turn_based: bool) -> tuple[str, Any]:
    missing = errors.NameNotFound, errors.NamespaceNotFound, errors.VersionNotFound
    for kind in ("aec",) if turn_based else ("parallel", "aec"):
        try:
            return kind, zoo.spec(kind, name)
        except missing:
            continue
    raise unknown("PettingZoo id", name, {**zoo.aec_registry, **zoo.parallel_registry})
