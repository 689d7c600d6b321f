"""`berus report`: bsuite scores as a table, as JSON, as a page, or as files for a paper."""

import argparse
import json

from berus import scorecard
from berus._files import PathLike


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dirs", nargs="+", metavar="DIR", help="a run's folder, or a folder of runs"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of the table")


def run(arguments: argparse.Namespace) -> int:
    report = scorecard.report(*arguments.dirs)
    if arguments.json:
        print(json.dumps(report.to_dict(), indent=2, allow_nan=False))
    else:
        _print_table(report)
    return 0


def print_scores(folder: PathLike) -> None:
    """Prints the table for the runs in `folder`."""
    _print_table(scorecard.report(folder))


def _print_table(report: "scorecard.Report") -> None:
    from rich.console import Console

    Console().print(report)
