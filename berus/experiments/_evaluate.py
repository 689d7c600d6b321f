"""Plays the policy of a training run."""

import contextlib
import functools
from pathlib import Path
from typing import Any

from berus._config import Count, Natural, checked
from berus._errors import UsageError
from berus._files import PathLike
from berus._runtime import silence_tensorflow
from berus.adders import EpisodeRecorder
from berus.agents._saved_policy import actor_from, find_policy, read_policy
from berus.core import Actor
from berus.environments._bsuite import stream_seed
from berus.environments._source import EnvironmentLike, EnvironmentSource
from berus.experiments._agents import AgentLike, AgentSource
from berus.experiments._evaluation import (
    DEFAULT_EPISODE_LIMIT,
    check_same_spec,
    global_generators_kept,
    held_out,
    play,
    summary,
)
from berus.experiments._trainee import restored_actor
from berus.experiments._training_folder import TrainingRecord
from berus.specs import make_environment_spec


def evaluate(
    directory: PathLike,
    *,
    episodes: int = 10,
    seed: int = 0,
    environment: EnvironmentLike | None = None,
    agent: AgentLike | None = None,
    last: bool = False,
    episode_limit: int = DEFAULT_EPISODE_LIMIT,
    record: PathLike | None = None,
) -> dict[str, Any]:
    """Plays the best policy of a training run, on a seed that neither trained it nor picked it.

    Args:
        directory: the folder that `train` wrote.
        episodes: how many to play.
        seed: fixes the episodes.
        environment: where to play, if not where it was trained or if that was a callable.
        agent: needed only if the run's agent was a factory given as a callable.
        last: play the latest policy instead.
        episode_limit: steps after which an episode is cut short.
        record: a new file for the episodes, which `berus.adders.load_episodes` reads.

    Returns:
        "mean_return", "std_return", "min_return", "max_return", "mean_length", the number of
        "episodes", each of their "returns", and the "steps" that the policy was trained for.
    """
    silence_tensorflow()
    episodes, seed = checked("episodes", episodes, Count), checked("seed", seed, Natural)
    episode_limit = checked("episode_limit", episode_limit, Count)
    folder = Path(directory).expanduser()
    run = TrainingRecord.read(folder)
    saved = read_policy(find_policy(folder, last=last))
    recorder = None if record is None else EpisodeRecorder(_new_file(record))
    source = EnvironmentSource.of(environment or _named("environment", run.environment))
    actor_seed = stream_seed(seed, "test", "agent")
    with global_generators_kept(), contextlib.ExitStack() as stack:
        world = stack.enter_context(held_out(source, seed, "test", saved["wrappers"]))
        spec = make_environment_spec(world)
        check_same_spec(source.name, spec, saved["trained_on"])
        actor: Actor
        if saved["kind"] == "actor":
            factory = AgentSource.of(agent or _named("agent", run.agent))
            make = functools.partial(factory.build, spec, run.config, actor_seed, actor_seed)
            actor = stack.enter_context(restored_actor(make, saved["state"]))
        else:
            actor = actor_from(saved, actor_seed)
        outcomes = play(actor, world, episodes, episode_limit, recorder=recorder)
    if recorder is not None:
        recorder.close()
    returns = [total for total, _ in outcomes]
    return {**summary(outcomes), "returns": returns, "steps": saved["steps"]}


def _named(part: str, name: str) -> str:
    if ":" not in name:
        raise UsageError(
            f"The run's {part} was the callable {name}, which is not saved. Pass it again, as in "
            f"berus.evaluate(directory, {part}={name})."
        )
    return name


def _new_file(path: PathLike) -> Path:
    file = Path(path).expanduser()
    if file.exists():
        raise UsageError(f"{file} already exists. Delete it, or record to another file.")
    return file
