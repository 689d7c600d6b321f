"""Plays the policy of a training run."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from berus._config import Count, Natural, checked
from berus._errors import UsageError
from berus._files import PathLike
from berus._runtime import silence_tensorflow
from berus.adders import EpisodeRecorder
from berus.agents._saved_policy import actor_from, find_policy, members_of, read_policy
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
    total_of,
)
from berus.experiments._team_trainee import make_lineup
from berus.experiments._trainee import closed_after
from berus.experiments._training_folder import TrainingRecord
from berus.loops import Team
from berus.specs import EnvironmentSpec, _by_agent, make_environment_spec


def evaluate(
    directory: PathLike,
    *,
    episodes: int = 10,
    seed: int = 0,
    environment: EnvironmentLike | None = None,
    agent: AgentLike | None = None,
    players: Mapping[Any, AgentLike] | None = None,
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
        players: with several agents, what plays some of them in place of the run's policies.
        last: play the latest policy instead.
        episode_limit: steps after which an episode is cut short.
        record: a new file for the episodes, which `berus.adders.load_episodes` reads.

    Returns:
        "mean_return", "std_return", "min_return", "max_return", "mean_length", the number of
        "episodes", each of their "returns", and the "steps" that the policy was trained for. With
        several agents, a return is the sum over those that the run's own agent plays, and
        "mean_return/AGENT" and "returns/AGENT" give each one's.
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
        lineup = make_lineup(spec, players)

        def revive(policy: Any, name: str, own: EnvironmentSpec, seed: int, ours: bool) -> Actor:
            if policy is not None and policy["kind"] != "actor":
                return actor_from(policy, seed)
            factory = AgentSource.of((ours and agent) or _named("agent", name, ours))
            made = factory.build(own, run.config if ours else {}, seed, seed)
            return stack.enter_context(closed_after(made, policy and policy["state"]))

        if lineup is None:
            actor, scored = revive(saved, run.agent, spec, actor_seed, True), None
        else:
            team_spec, actors = _by_agent(spec), dict[Any, Actor]()
            scored = [name for name in saved["scored"] if name not in lineup.players]
            for name, member in members_of(saved).items():
                own = team_spec.agents[name], stream_seed(actor_seed, str(name), "agent")
                if name in lineup.players:
                    player = lineup.players[name].build(own[0], {}, own[1])
                    actors[name] = stack.enter_context(closed_after(player))
                else:
                    actors[name] = revive(member["policy"], member["source"], *own, name in scored)
            actor = Team(team_spec, actors)
        outcomes = play(actor, world, episodes, episode_limit, recorder=recorder)
    if recorder is not None:
        recorder.close()
    returns = {"returns": [total_of(reward, scored) for reward, _ in outcomes]}
    if lineup is not None:
        returns |= {f"returns/{a}": [total_of(r[a]) for r, _ in outcomes] for a in actors}
    return {**summary(outcomes, scored), **returns, "steps": saved["steps"]}


def _named(part: str, name: str, ours: bool = True) -> str:
    if ":" not in name:
        again = f"{part}={name}" if ours else f"players={{AGENT: {name}}}"
        raise UsageError(
            f"The run's {part} was the callable {name}, which is not saved. Pass it again, as in "
            f"berus.evaluate(directory, {again})."
        )
    return name


def _new_file(path: PathLike) -> Path:
    file = Path(path).expanduser()
    if file.exists():
        raise UsageError(f"{file} already exists. Delete it, or record to another file.")
    return file
