"""Picks the subcommand, and turns the way it ends into a message and an exit status."""

import argparse
import importlib
import itertools
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from berus.errors import Mismatch, UsageError, unknown
from berus.machine import collect_garbage_less_often, silence_tensorflow
from berus.signals import Terminated

COMMANDS = {
    "bsuite": "run an agent on bsuite and print its scores",
    "report": "score and compare folders of bsuite results or of training runs",
    "train": "train an agent in any environments, or resume",
    "tune": "search for the best options of an agent",
    "evaluate": "play the policy of a training run",
    "export": "write a trained policy as ONNX or a SavedModel, to run without berus",
    "agents": "list the built-in agents, or the options of one",
    "check": "find where an environment breaks dm_env's rules or its own specs",
}
"""Each lives in `berus.cli.NAME`, which has `add_arguments(parser)` and `run(arguments)`."""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, by default the process's own, and returns its exit status."""
    silence_tensorflow()
    if argv is None:
        collect_garbage_less_often()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _print_to_stderr(f"warning: {message}")
            status = _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except UsageError as error:
        _print_to_stderr(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        _print_to_stderr("interrupted.")
        return 130
    except Terminated:
        _print_to_stderr("terminated.")
        return 143
    except BrokenPipeError:  # As in `berus report DIR | head`. Python flushes once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OSError, FloatingPointError, Mismatch) as error:
        _print_to_stderr(f"error: {error}")
        return 1
    return status


def _run(words: list[str]) -> int:
    if not words or words[0] not in COMMANDS:
        overview = _overview()
        if not words:
            overview.print_help(sys.stderr)
            return 2
        overview.parse(words[:1])  # Prints the help or the version and exits, or finds a mistake.
        raise unknown("command", words[0], COMMANDS)
    name, *rest = words
    command = importlib.import_module(f"berus.cli.{name}")
    parser = _Parser(prog=f"berus {name}", description=COMMANDS[name], allow_abbrev=False)
    command.add_arguments(parser)
    return int(command.run(parser.parse(rest)))


def _overview() -> "_Parser":
    listing = "".join(f"\n  {name:<10}{summary}" for name, summary in COMMANDS.items())
    parser = _Parser(
        prog="berus",
        usage="berus COMMAND ...",
        description=f"Reinforcement learning agents for dm_env.\n\ncommands:{listing}",
        epilog="`berus COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", nargs="?", help=argparse.SUPPRESS)
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        import importlib.metadata

        print("berus", importlib.metadata.version("berus"))
        parser.exit()


class _Parser(argparse.ArgumentParser):
    """Raises UsageError for a mistake, and offers the nearest option or choice."""

    def parse(self, words: list[str]) -> argparse.Namespace:
        # argparse would first complain that the option which was misspelt is missing.
        options = [name for action in self._actions for name in action.option_strings]
        for word in words[: words.index("--")] if "--" in words else words:
            name = word.partition("=")[0]
            if name.startswith("-") and name.lstrip("-")[:1].isalpha() and name not in options:
                raise unknown("option", name, [option for option in options if option != "-h"])
        return self.parse_intermixed_args(list(self._with_pairs_attached(words)))

    def _with_pairs_attached(self, words: list[str]) -> Iterator[str]:
        """Spells `--set a=1 b=2` as `--set=a=1 --set=b=2`, so that it takes no word after them."""
        takers = [a.option_strings[0] for a in self._actions if "=" in str(a.metavar)]
        option = None
        for word, following in itertools.pairwise([*words, ""]):
            if word in takers and _is_pair(following):
                option = word
            elif option and _is_pair(word):
                yield f"{option}={word}"
            else:
                option = None
                yield word

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            raise unknown(action.dest, str(value), map(str, action.choices))


def _is_pair(word: str) -> bool:
    return "=" in word and not word.startswith("-")


def _print_to_stderr(message: str) -> None:
    print(f"berus: {message}", file=sys.stderr)
