"""Plays the policy of a training run."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from berus import datasets
from berus.adders.recording import EpisodeCollector
from berus.agents import AgentBuilder
from berus.agents.runtime.saved_policy import (
    actor_from,
    find_policy,
    members_of,
    needs_user_code,
    read_policy,
)
from berus.config import Count, Natural, checked
from berus.core import Actor
from berus.datasets.storage import check_new
from berus.environments.bsuite import stream_seed
from berus.environments.source import EnvironmentLike, EnvironmentSource
from berus.errors import UsageError
from berus.experiments.agents import AgentLike, AgentSource, closing
from berus.experiments.environment_facts import action_bounds, check_fit
from berus.experiments.evaluation import (
    DEFAULT_EPISODE_LIMIT,
    held_out,
    play,
    summary,
    total_of,
)
from berus.experiments.factories import actor_to_evaluate
from berus.experiments.film import check_format, filmed
from berus.experiments.teams import PolicyMapping, member_seed
from berus.files import PathLike
from berus.loops import Team
from berus.machine import share_gpu, silence_tensorflow
from berus.readings import version_1_readings, with_readings
from berus.run_record import RECORD_NAME, RunRecord
from berus.seeding import globals_seeded
from berus.specs import EnvironmentSpec, by_agent, make_environment_spec
from berus.user_code import forget_edited_modules
from berus.wrappers.saved_normalizers import normalizers_of
from berus.wrappers.state import state_of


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
    video: PathLike | None = None,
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
        record: a new file for the episodes, or "minari:" and the id of a new Minari dataset.
        video: a new .mp4 or .gif file, for a video of the episodes.

    Returns:
        "mean_return", "std_return", "min_return", "max_return", "mean_length", the number of
        "episodes", each of their "returns", the "cut_episodes" that reached the "episode_limit",
        and the "steps" that the policy was trained for. With several agents, a return is the sum
        over those that the run's own agent plays, and "mean_return/AGENT" and "returns/AGENT"
        give each one's. "info/KEY" is the mean of a number in the episodes' last `info`.
        "exploring" is there, and true, for a factory's actor.
    """
    silence_tensorflow()
    share_gpu()
    forget_edited_modules()
    episodes, seed = checked("episodes", episodes, Count), checked("seed", seed, Natural)
    episode_limit = checked("episode_limit", episode_limit, Count)
    folder = Path(directory).expanduser()
    run = RunRecord.read(folder)
    if run is None or run.environment is None:
        inside = sorted(folder.glob(f"*/*/{RECORD_NAME}"))[:1]
        advice = "".join(f" Name one of its runs, such as {path.parent}." for path in inside)
        raise UsageError(f"{folder} is not a training run: it has no {RECORD_NAME} of one.{advice}")
    saved = read_policy(find_policy(folder, last=last))
    recorder = None if record is None else EpisodeCollector()
    if video is not None:
        check_format(_new_file(video))
    source = EnvironmentSource.of(environment or _named("environment", run.environment))
    source = dataclasses.replace(source, action_mask=saved.get("action_mask", False))
    if environment and "action_bounds" not in saved:
        saved["action_bounds"] = _bounds_in_training(run.environment)

    def source_of(member: Any, name: str | None) -> AgentSource:
        ours = member is None or member in saved["scored"]
        if ours and agent:
            return AgentSource.of(agent)
        if ours and (code := run.builder_code(folder, saved)):
            return AgentSource(run.agent, code, run.replay)
        name = _named("agent", name or run.agent, ours)
        try:
            return AgentSource.of(name)
        except UsageError as error:
            raise UsageError(
                f"The run needs the code of {name}. A relative path there starts from the folder "
                f"in which it was trained, so evaluate from that folder. {error}"
            ) from None

    with contextlib.ExitStack() as stack:
        stack.enter_context(globals_seeded(stream_seed(seed, "test", "global")))
        test_environment = stack.enter_context(held_out(source, seed, "test", saved["wrappers"]))
        spec = make_environment_spec(test_environment)
        check_fit(source.name, spec, saved)
        spec = with_readings(spec, saved.get("readings") or version_1_readings(spec))
        moments = list(map(state_of, normalizers_of(test_environment)))
        if record is not None:
            check_new(record, spec, moments)
        mapping = PolicyMapping.of(spec, players)
        others = mapping.players if mapping else {}
        scored = [name for name in saved["scored"] if name not in others] if mapping else None
        actor_seed = stream_seed(seed, "test", "agent")
        actor = stack.enter_context(
            load_actor(saved, spec, actor_seed, run.config, source_of, others)
        )
        if video is not None:
            test_environment = stack.enter_context(filmed(test_environment, _new_file(video)))
        played = play(actor, test_environment, episode_limit, recorder=recorder)
        outcomes = list(itertools.islice(played, episodes))
    if recorder is not None and record is not None:
        datasets.save(datasets.Dataset(*recorder.rows(), spec=spec, normalizers=moments), record)
    returns = {"returns": [total_of(outcome.reward, scored) for outcome in outcomes]}
    for name in members_of(saved) if mapping else ():
        returns[f"returns/{name}"] = [total_of(outcome.reward[name]) for outcome in outcomes]
    own = [members_of(saved)[name]["policy"] for name in scored or ()] if mapping else [saved]
    marks = {"exploring": True} if any(x is None or x["kind"] == "actor" for x in own) else {}
    return {**summary(outcomes, episode_limit, scored), **marks, **returns, "steps": saved["steps"]}


@contextlib.contextmanager
def load_actor(
    saved: Mapping[str, Any],
    spec: EnvironmentSpec,
    seed: int,
    options: Mapping[str, Any],
    source_of: Callable[[Any, str | None], AgentSource],
    players: Mapping[Any, AgentSource] | None = None,
    *,
    is_training: bool = False,
) -> Iterator[Actor]:
    """The actor that plays a saved policy, which may be a team's.

    Args:
        saved: The content of a policy file.
        spec: That of the environment to play in.
        seed: For the actor.
        options: Those of the run's own agent.
        source_of: Finds the code that a factory's actor or a user's policy class needs. It gets
            a team member's id and stored name, or None for both outside a team.
        players: In a team, what plays some agents in place of their saved policies.
        is_training: Whether a run is under way. Then `options` are the objects themselves, and not
            a record's descriptions, and the process's global generators are left as they are.
    """

    def load(policy: Any, own: EnvironmentSpec, seed: int, member: Any, name: Any) -> Actor:
        config = options if member is None or member in saved["scored"] else {}
        if policy is not None and policy["kind"] != "actor":
            play_saved = functools.partial(
                actor_from, policy, seed, options=config if is_training else {}
            )
            if not needs_user_code(policy):
                return play_saved()
            try:
                source = source_of(member, name)
            except UsageError:
                with contextlib.suppress(UsageError):  # The class may be importable all the same.
                    return play_saved()
                raise
            kind = source.definition()  # Loading the agent's code defines the policy's class.
            if kind is not None and issubclass(kind, AgentBuilder):
                return play_saved(kind)
            return play_saved(prefer_module=kind.__module__ if kind else None)
        source, global_seed = source_of(member, name), None if is_training else seed
        make = functools.partial(source.build, own, config, seed, global_seed)
        return stack.enter_context(closing(actor_to_evaluate(make, policy and policy["state"])))

    with contextlib.ExitStack() as stack:
        if saved["kind"] != "team":
            yield load(saved, spec, seed, None, None)
            return
        team_spec, actors = by_agent(spec), dict[Any, Actor]()
        for name, member in members_of(saved).items():
            own_spec, own_seed = team_spec.agents[name], member_seed(seed, name)
            if players and name in players:
                make = functools.partial(players[name].build, own_spec, {}, own_seed)
                actors[name] = stack.enter_context(closing(actor_to_evaluate(make)))
            else:
                actors[name] = load(member["policy"], own_spec, own_seed, name, member["source"])
        yield Team(team_spec, actors)


def _bounds_in_training(name: str) -> dict[str, Any]:
    """For a policy file that lacks them. They stay unknown if that environment cannot be made."""
    with contextlib.suppress(UsageError), contextlib.closing(EnvironmentSource.of(name)(0)) as made:
        return action_bounds(made.action_spec())
    return {}


def _named(part: str, name: str, ours: bool = True) -> str:
    """A stored name, after checking that it leads to code and is not just a callable's name."""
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
