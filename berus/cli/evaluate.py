"""`berus evaluate`: plays the policy of a training run."""

import argparse
import json

from berus.cli import values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", metavar="DIR", help="the folder that `berus train` wrote")
    add("--episodes", type=int, default=10, metavar="N", help="episodes to play (default: 10)")
    add("--seed", type=int, default=0, metavar="N", help="fixes the episodes (default: 0)")
    add("--env", metavar="ENV", help="play here instead of where it was trained")
    add(
        "--player",
        metavar="ID=AGENT",
        nargs="+",
        action="extend",
        default=[],
        help="with several agents: another, such as random, plays this one",
    )
    add("--last", action="store_true", help="play the latest policy instead of the best")
    add("--episode-limit", type=int, metavar="N", help="cut episodes here (default: 100000)")
    add("--record", metavar="FILE", help="save the episodes, to a file or as minari:ID")
    add("--video", metavar="FILE", help="save a video of the episodes, as .mp4 or .gif")
    add("--json", action="store_true", help="print the result as JSON")


def run(arguments: argparse.Namespace) -> int:
    from berus.experiments.evaluate_run import evaluate
    from berus.experiments.evaluation_history import notes_on

    limit = arguments.episode_limit
    result = evaluate(
        arguments.directory,
        episodes=arguments.episodes,
        seed=arguments.seed,
        environment=arguments.env,
        players=values.players(arguments.player),
        last=arguments.last,
        record=arguments.record,
        video=arguments.video,
        **({} if limit is None else {"episode_limit": limit}),
    )
    if arguments.json:
        print(json.dumps(result, indent=2))
    else:
        print(
            "mean return {mean_return:.4g} ± {std_return:.4g} (from {min_return:.4g} to "
            "{max_return:.4g}) over {episodes} episodes, after {steps:,} steps of training".format(
                **result
            )
            + notes_on(result)
        )
        for name, value in result.items():
            if name.startswith("mean_return/"):
                print(f"  {name.partition('/')[2]}: {value:.4g}")
            elif name.startswith("info/"):
                print(f"  {name}: {value:.4g}")
    return 0
