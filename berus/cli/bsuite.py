"""`berus bsuite`: runs an agent on bsuite and prints its scores."""

import argparse
import functools
import sys
from pathlib import Path

from berus.cli import values
from berus.signals import Terminated


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("agent", metavar="AGENT", help="a built-in name, file.py:factory or module:factory")
    add(
        "selectors",
        nargs="+",
        metavar="SELECTOR",
        help="an id (catch/0), an experiment (catch), a category (memory), quick or all",
    )
    add("--out", required=True, metavar="DIR", help="the folder for results; a run there resumes")
    add("--seed", type=int, metavar="N", help="fixes all results (default: 0)")
    add("--seeds", metavar="0-4", help="several seeds, each in a subfolder")
    add_many = functools.partial(add, nargs="+", action="extend", default=[])
    add_many("--set", metavar="KEY=VALUE", help="options of the agent")
    add_many("--grid", metavar="KEY=A,B", help="values to try, each combination in a subfolder")
    add("--workers", type=int, metavar="N", help="processes to run (default: one for each core)")
    add(
        "--ray",
        nargs="?",
        const="local",
        metavar="ADDRESS",
        help="run the ids on this Ray cluster; with no address, on a private local one",
    )
    add("--shard", metavar="I/N", help="run part I of N, counted from 0 or from 1")
    add("--episodes", type=int, metavar="N", help="cap each id's episodes; scores are then partial")
    add("--replay", metavar="NAME", help="embedded (the default) or reverb")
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
    add(
        "--force",
        action="store_true",
        help="delete results of another agent, code or config in DIR",
    )
    add("--quiet", action="store_true", help="show no progress")


def run(arguments: argparse.Namespace) -> int:
    from berus.cli.report import print_scores
    from berus.experiments.sweep import SweepError, bsuite

    out = Path(arguments.out).expanduser()
    try:
        bsuite(
            arguments.agent,
            arguments.selectors,
            out=out,
            seed=arguments.seed,
            seeds=None if arguments.seeds is None else values.seeds(arguments.seeds),
            config=values.settings(arguments.set),
            grid=values.grid(arguments.grid),
            shard=arguments.shard,
            workers=arguments.workers,
            ray=arguments.ray,
            episodes=arguments.episodes,
            replay=arguments.replay,
            mnist_dir=arguments.mnist_dir,
            mnist_pixels=arguments.mnist_pixels,
            stop_when_solved=arguments.stop_when_solved,
            force=arguments.force,
            progress=not arguments.quiet,
        )
    except SweepError as error:
        print_scores(out)
        print(f"berus: error: {error}", file=sys.stderr)
        return 1
    except (KeyboardInterrupt, Terminated):
        print("berus: Finished ids are saved, and the same command resumes.", file=sys.stderr)
        raise
    print_scores(out)
    return 0
