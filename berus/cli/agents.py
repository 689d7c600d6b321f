"""`berus agents`: lists the built-in agents, or the options of one."""

import argparse
import inspect
import json
import textwrap

from berus.config import documented_options
from berus.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "agent", nargs="?", metavar="AGENT", help="a built-in name, or a definition as file.py:name"
    )


def run(arguments: argparse.Namespace) -> int:
    from berus.agents.runtime.registry import BUILT_IN, describe_actions
    from berus.experiments.agents import AgentSource

    if arguments.agent is None:
        for name, entry in BUILT_IN.items():
            print(f"{name:<18}{entry.summary}")
        print("\n`berus agents AGENT` lists an agent's options.")
        return 0
    definition = AgentSource.of(arguments.agent).definition()
    if definition is None:
        raise UsageError(f"{arguments.agent} is a factory. Its options are its keyword arguments.")
    print(f"{arguments.agent}: {_summary(definition)}\nIt takes {describe_actions(definition)}.")
    options = documented_options(definition.Config)
    print(
        "\nOptions, for --set KEY=VALUE, with their defaults:" if options else "It has no options."
    )
    for name, (default, meaning) in options.items():
        value = (
            "none" if default is None else json.dumps(default, separators=(",", ":"), default=repr)
        )
        print(f"  {name}={value}")
        if meaning:
            print(textwrap.fill(meaning, 100, initial_indent=" " * 6, subsequent_indent=" " * 6))
    return 0


def _summary(definition: type) -> str:
    return inspect.cleandoc(definition.__doc__ or definition.__name__).partition("\n")[0]
