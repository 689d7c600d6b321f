"""`gym:ID`: whatever Gymnasium's registry holds."""

import importlib
import inspect
from collections.abc import Mapping
from typing import Any

import dm_env
import gymnasium
from gymnasium.envs import registration

from berus.environments.atari import import_ale
from berus.environments.gym_packages import import_registrar
from berus.errors import UsageError, unknown
from berus.wrappers import GymWrapper


def load(task: str, seed: int, options: Mapping[str, Any]) -> dm_env.Environment:
    """`task` is an id, or `module:id` for one that importing the module registers."""
    module, _, name = task.rpartition(":")
    try:
        if module:
            importlib.import_module(module)
        elif name.startswith("ALE/") or "NoFrameskip" in name:
            import_ale()
        if name not in gymnasium.registry:
            problems = [] if module or _versions_of(name) else import_registrar(name)
            if name not in gymnasium.registry:
                raise _unknown_id(name, problems)
        spec = gymnasium.registry[name]
        _check_names(spec, options)
        environment = gymnasium.make(spec, disable_env_checker=True, **options)
    except (gymnasium.error.Error, ImportError) as error:
        newest = "".join(_versions_of(name)[-1:])
        advice = f" Its newest version is gym:{newest}." if newest not in ("", name) else ""
        raise UsageError(f"Cannot load gym:{task}: {error}{advice}") from None
    return GymWrapper(environment, seed)


def _versions_of(name: str) -> list[str]:
    stem = (name.rpartition("-v")[0] or name).lower()
    return [known for known in gymnasium.registry if known.lower().startswith(f"{stem}-v")]


def _unknown_id(name: str, problems: list[str]) -> UsageError:
    versions = _versions_of(name)
    error = unknown("Gymnasium id", name, versions[-1:] or gymnasium.registry)
    advice = f"If a package has this id, install it, or name its module as in gym:module:{name}."
    return error if versions else UsageError(" ".join([str(error), *problems, advice]))


def _check_names(spec: registration.EnvSpec, options: Mapping[str, Any]) -> None:
    creator: Any = spec.entry_point
    if isinstance(creator, str):
        creator = registration.load_env_creator(creator)
    parameters = inspect.signature(creator).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    known = [*parameters, "max_episode_steps"]
    for option in options:
        if option not in known and not takes_any:
            raise unknown("option", option, known)
