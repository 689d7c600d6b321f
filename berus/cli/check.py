"""`berus check`: an environment's specs, and where it breaks them or dm_env's rules."""

import argparse
import contextlib
import sys

import numpy as np
from dm_env import specs

from berus import environments
from berus.cli import values
from berus.layout import named_leaves
from berus.readings import describe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help="such as gym:CartPole-v1 or file.py:factory")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--steps", type=int, default=3000, metavar="N", help="random actions to take (3000)"
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=30,
        metavar="S",
        help="stop playing after this long, and give up on a call that takes as long (30)",
    )
    parser.add_argument(
        "--read",
        metavar="FIELD=READING",
        nargs="+",
        action="extend",
        default=[],
        help="try another reading: numbers, scaled, one_hot, or an image's layout such as CHW",
    )


def run(arguments: argparse.Namespace) -> int:
    with contextlib.redirect_stdout(sys.stderr):  # What the environment prints is not a result.
        result = environments.check(
            arguments.env,
            seed=arguments.seed,
            steps=arguments.steps,
            seconds=arguments.seconds,
            read=values.readings(arguments.read),
        )
    leaves = [leaf for field, spec in result.specs.items() for leaf in named_leaves(spec, field)]
    width = max((len(path) for path, _ in leaves), default=0)
    readings = result.readings
    blocks = [
        [f"{path:<{width}}  {_describe(spec)}" for path, spec in leaves],
        [
            *(
                f"{p:<{width}}  read as {describe(readings[p], x)}"
                for p, x in leaves
                if p in readings
            ),
            *result.notes,
        ],
        [f"fault: {finding}" for finding in result.faults],
        [f"warning: {finding}" for finding in result.warnings],
        [
            f"{arguments.env}: {_counted(len(result.faults), 'fault')} in "
            f"{_counted(result.steps, 'step')}. Episodes: {result.terminated:,} terminated, "
            f"{result.truncated:,} truncated."
        ],
    ]
    print("\n\n".join("\n".join(map(_printable, lines)) for lines in blocks if lines))
    return 1 if result.faults else 0


def _describe(spec: specs.Array) -> str:
    if isinstance(spec, specs.DiscreteArray):
        return f"{spec.dtype}, one of {spec.num_values}"
    if isinstance(spec, specs.BoundedArray) and 0 not in spec.shape:
        return f"{spec.dtype} {spec.shape} in [{np.min(spec.minimum)!s}, {np.max(spec.maximum)!s}]"
    return f"{spec.dtype} {spec.shape}"


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}" if number else f"no {noun}s"


def _printable(line: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
