"""The flags that several commands share, and the config file that can stand in for them."""

import argparse
from collections.abc import Sequence
from typing import Any

from berus.cli import values
from berus.config import parse_value
from berus.errors import UsageError, unknown
from berus.experiments.config_keys import AGENTS_FIRST
from berus.toml_file import read_toml

MANY: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}


def add_agent(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("agent", metavar="AGENT", help="a built-in name, file.py:name or module:name")
    add("--set", metavar="KEY=VALUE", help="options of the agent; see `berus agents AGENT`", **MANY)
    add("--config", metavar="FILE", help="a TOML file of options; flags override it")
    add("--replay", metavar="NAME", help="embedded (the default) or reverb")
    add("--workers", type=int, metavar="N", help="runs at a time (default: one for each core)")
    add("--quiet", action="store_true", help="show no progress")


def add_many_runs(parser: argparse.ArgumentParser, ray_help: str) -> None:
    add = parser.add_argument
    add("--seed", type=parse_value, metavar="N", help="fixes all results (default: 0)")
    add("--seeds", metavar="0-4", help="several seeds, each in a subfolder")
    add("--grid", metavar="KEY=A,B", help="values to try, each combination in a subfolder", **MANY)
    add("--shard", metavar="I/N", help="run part I of N, counted from 0 or from 1")
    add("--ray", nargs="?", const="local", metavar="ADDRESS", help=ray_help)


def add_training(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("environments and evaluation").add_argument
    for flag, meaning in {
        "--steps": "environment steps of each run (default for a suite: its own budgets)",
        "--envs": "environments stepped side by side (default: 1)",
        "--actors": "processes that act, on Ray, each in --envs environments",
        "--refresh-steps": "an actor's steps between requests for weights (default: 100)",
        "--eval-episodes": "episodes in each evaluation environment (default: 10)",
        "--eval-episode-limit": "steps at which such an episode is cut (default: by --steps)",
        "--final-episodes": "fresh episodes that score the last policy (default: 10 to 100)",
    }.items():
        add(flag, type=parse_value, metavar="N", help=meaning)
    add("--eval", metavar="SET=ENV", help="adds ENV to a named evaluation set", **MANY)
    add("--player", metavar="ID=AGENT", help="with several agents: another plays this one", **MANY)
    add("--shared-weights", action="store_true", default=None, help="agents alike learn as one")
    add("--subprocess", action="store_true", default=None, help="one process per environment")
    add("--read", metavar="FIELD=READING", help="how to read a field; see `berus check`", **MANY)
    add(
        "--action-mask",
        action=argparse.BooleanOptionalAction,
        help="add a mask from `info` or action_masks() to the observation (default: if any)",
    )
    add("--init-from", metavar="DIR", help="start a new run from the weights of another")
    add = parser.add_argument_group("recorded episodes, as a file or minari:ID").add_argument
    add("--dataset", metavar="DATA", help="learn from these alone; --steps then counts updates")
    add("--demonstrations", metavar="DATA", help="learn from these beside the agent's own steps")
    add(
        "--demonstration-share",
        type=parse_value,
        metavar="X",
        help="the share of each batch that they take (default: 0.25)",
    )


def add_bsuite(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("bsuite").add_argument
    add("--episodes", type=int, metavar="N", help="cap each id's episodes; scores are then partial")
    add("--mnist-dir", metavar="DIR", help="read MNIST from here instead of downloading it")
    add(
        "--mnist-pixels",
        choices=("signed", "unsigned"),
        help="signed, as bsuite's loader gives them (the default), or unsigned",
    )
    add(
        "--stop-when-solved",
        action="store_true",
        default=None,
        help="end a deep_sea id once it is solved",
    )


def read(
    arguments: argparse.Namespace, names: Sequence[str], varied: Sequence[str] = ()
) -> dict[str, Any]:
    """The keywords `names` that the flags or the config file give, and the agent's "config".

    A grid or a search overrides the file for the options that are `varied`.
    """
    config: dict[str, Any] = {}
    options: dict[str, Any] = {}
    if arguments.config is not None:
        config, options = _split_config_file(arguments.config, arguments.agent, names)
    config = {name: value for name, value in config.items() if name not in varied}
    flags = vars(arguments) | {
        "eval_sets": _evaluation_sets(getattr(arguments, "eval", [])) or None,
        "read": values.readings(getattr(arguments, "read", [])) or None,
        "players": values.players(getattr(arguments, "player", [])) or None,
    }
    options |= {name: flags[name] for name in names if flags.get(name) is not None}
    return {**options, "config": config | values.settings(arguments.set)}


def read_many_runs(arguments: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    """As `read`, with the keywords that `berus.train` and `berus.bsuite` share."""
    grid = values.grid(arguments.grid)
    options = read(arguments, names, list(grid))
    if arguments.seeds is not None:
        options |= {"seeds": values.seeds(arguments.seeds), "seed": arguments.seed}
    return options | {
        "grid": grid,
        "shard": arguments.shard,
        "workers": arguments.workers,
        "force": arguments.force,
        "progress": not arguments.quiet,
    }


def _split_config_file(
    path: str, agent: str, names: Sequence[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A file's options for the agent, and those for the run."""
    from berus.experiments.agents import AgentSource

    entries, own = read_toml(path), AgentSource.of(agent).option_names()
    for key in entries:
        if own is not None and key not in (*names, *own):
            raise UsageError(f"{path}: {unknown('key', key, [*own, *names])}")
    taken = [key for key in names if key not in AGENTS_FIRST or key not in (own or ())]
    return entries, {key: entries.pop(key) for key in taken if key in entries}


def _evaluation_sets(words: list[str]) -> dict[str, list[str]]:
    sets: dict[str, list[str]] = {}
    for word in words:
        name, equals, environment = word.partition("=")
        if not (name and equals and environment) or ":" in name:
            raise UsageError(f"--eval takes SET=ENV, as in hard=probe:maze, but it got {word!r}.")
        sets.setdefault(name, []).append(environment)
    return sets
