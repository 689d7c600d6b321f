"""`berus train`: trains an agent in an environment, or in many with several seeds."""

import argparse
import contextlib
import sys
import traceback
from pathlib import Path
from typing import Any

from berus.cli import run_options
from berus.cli.report import print_report, print_scores
from berus.config import parse_value
from berus.errors import Mismatch, UsageError
from berus.experiments.config_keys import TRAINING
from berus.run_record import RunRecord
from berus.signals import Terminated


def add_arguments(parser: argparse.ArgumentParser) -> None:
    run_options.add_agent(parser)
    add = parser.add_argument
    add(
        "environments",
        nargs="+",
        metavar="ENV",
        help="such as gym:CartPole-v1, file.py:factory or suite:classic",
    )
    add("--out", required=True, metavar="DIR", help="the folder of the runs; those there resume")
    run_options.add_many_runs(
        parser, "the Ray cluster for --actors, or else for whole runs; alone, a private local one"
    )
    add(
        "--eval-every",
        type=parse_value,
        metavar="N",
        help="steps between evaluations (default: a tenth of all; 0: none)",
    )
    add(
        "--checkpoint-seconds",
        type=parse_value,
        metavar="S",
        help="time between checkpoints (default: 120, or more if they are slow)",
    )
    add("--drop-replay", action="store_true", default=None, help="delete a finished run's tables")
    add("--force", action="store_true", help="start again if a run in DIR differs in any way")
    run_options.add_training(parser)


def run(arguments: argparse.Namespace) -> int:
    from berus.experiments import SweepError, train

    options, names = (
        run_options.read_many_runs(arguments, TRAINING),
        arguments.environments,
    )
    try:
        result = train(
            arguments.agent, names if len(names) > 1 else names[0], out=arguments.out, **options
        )
    except SweepError as error:
        with contextlib.suppress(UsageError):  # There may be no run to report on.
            print_scores(Path(arguments.out).expanduser(), "training")
        print(f"berus: error: {error}", file=sys.stderr)
        return 1
    except UsageError:
        raise
    except (KeyboardInterrupt, Terminated):
        _report_checkpoint(arguments.out)
        raise
    except Exception as error:
        if not isinstance(error, FloatingPointError | MemoryError | Mismatch | OSError):
            traceback.print_exc()
        print(f"berus: the run failed: {error}", file=sys.stderr)
        _report_checkpoint(arguments.out)
        return 1
    if isinstance(result, dict):
        record = RunRecord.read(Path(arguments.out).expanduser())
        _print(result, is_offline=bool(record and record.dataset))
    else:
        print_report(result)
    return 0


def _report_checkpoint(out: str) -> None:
    from berus.experiments.run_folder import checkpointed_steps

    if steps := checkpointed_steps(Path(out).expanduser()):
        print(f"berus: {out} has a checkpoint to resume from, at step {steps:,}.", file=sys.stderr)
    elif any(Path(out).expanduser().glob("*/*seed=*")):
        print("berus: Finished runs are saved, and the same command resumes.", file=sys.stderr)


def _print(result: dict[str, Any], is_offline: bool) -> None:
    from berus.experiments.evaluation_history import notes_on

    counts = "updates" if is_offline else f"steps, {result['episodes']:,} episodes"
    print(f"{result['steps']:,} {counts}")
    if result["recent_return"] is not None:
        count = min(result["episodes"], 100)
        print(f"mean return of the last {count} training episodes: {result['recent_return']:.4g}")
    for name, scores in result["evaluation"].items():
        mean = f"{scores['mean_return']:.4g} ± {scores['std_return']:.4g}"
        print(f"latest policy on {name}: {mean}{notes_on(scores)}")
    if best := result["best"]:
        mean = f"{best['mean_return']:.4g}{notes_on(best)}"
        print(f"best policy on {best['set']}: {mean}, at step {best['steps']:,}")
    if final := result["final"]:
        mean = f"{final['mean_return']:.4g} ± {final['std_return']:.4g}{notes_on(final)}"
        print(f"final score, over {final['episodes']} fresh episodes of the latest policy: {mean}")
