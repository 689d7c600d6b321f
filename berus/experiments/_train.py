"""Trains an agent in an environment, and resumes where an earlier run stopped."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from berus._config import Count, Natural, Positive, checked
from berus._errors import UsageError
from berus._files import PathLike
from berus._runtime import silence_tensorflow
from berus.agents._checkpoint import Checkpoint
from berus.environments._source import EnvironmentLike, EnvironmentSource
from berus.experiments import _training_folder
from berus.experiments._agents import AgentLike, AgentSource
from berus.experiments._crew import Crew, Setup, local_crew
from berus.experiments._evaluation import (
    DEFAULT_EPISODE_LIMIT,
    EvaluationPlan,
    check_same_spec,
    describe_spec,
)
from berus.experiments._lock import FolderLock
from berus.experiments._progress import TrainingProgress
from berus.experiments._ray import check_ray
from berus.experiments._team_trainee import make_lineup
from berus.experiments._training import Training
from berus.experiments._training_folder import TrainingRecord, checkpoint_folder
from berus.experiments._versions import versions
from berus.loops import EnvLoopObserver
from berus.replay import check_backend
from berus.specs import EnvironmentSpec, make_environment_spec


def train(
    agent: AgentLike,
    environment: EnvironmentLike,
    *,
    out: PathLike,
    steps: int,
    seed: int = 0,
    config: Mapping[str, Any] | None = None,
    envs: int = 1,
    subprocess: bool = False,
    shared_weights: bool = False,
    players: Mapping[Any, AgentLike] | None = None,
    actors: int | None = None,
    refresh_steps: int = 100,
    ray: str | None = None,
    replay: str | None = None,
    eval_sets: Mapping[str, EnvironmentLike | Sequence[EnvironmentLike]] | None = None,
    eval_every: int | None = None,
    eval_episodes: int = 10,
    eval_episode_limit: int = DEFAULT_EPISODE_LIMIT,
    checkpoint_seconds: float = 120,
    init_from: PathLike | None = None,
    observers: Callable[[], Sequence[EnvLoopObserver]] | None = None,
    force: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Trains `agent` until the run in `out` has had `steps` environment steps.

    Args:
        agent: a built-in name, "file.py:factory", "module:factory", a factory or a definition.
        environment: a name such as "gym:CartPole-v1", or a factory that takes a seed.
        out: the folder of the run. A run that is there resumes.
        steps: the total over all environments and all earlier calls.
        seed: fixes the run.
        config: options for a definition, or keywords for a factory.
        envs: the number of environments that are stepped side by side.
        subprocess: give each of them a process of its own. The results are the same.
        shared_weights: with several agents, those whose specs are alike share one learner.
        players: with several agents, what plays some of them in place of `agent`.
        actors: the number of processes that act, each in `envs` environments. They, a learner, a
            Reverb server and an evaluator run on Ray. By default, everything is in this process.
        refresh_steps: the steps of an actor between its requests for the learner's weights.
        ray: the address of the Ray cluster for `actors`. By default, a private local one starts.
        replay: a definition's back end, "embedded" or "reverb". Only `actors` need the second.
        eval_sets: named sets of environments to evaluate on; the first picks the best policy.
            The default is `environment` on a held-out seed.
        eval_every: steps between evaluations: by default a tenth of `steps`, and 0 for none.
        eval_episodes: episodes in each environment of each set.
        eval_episode_limit: steps after which an evaluation episode is cut short.
        checkpoint_seconds: the time between checkpoints. One is also written at the end.
        init_from: the folder of another run, whose latest weights a new run starts from.
        observers: makes the observers of one environment, whose metrics join the episode log.
        force: if the run in `out` differs or is damaged, delete it and start again.
        progress: show progress on standard error.

    Returns:
        "steps", "episodes", "recent_return" over the last 100 training episodes, the latest
        "evaluation" of each set, and the "steps" and "mean_return" of the "best" policy.

    Raises:
        UsageError: for a mistake in the arguments, or a damaged checkpoint.
        FloatingPointError: if a loss is not finite. The last good checkpoint is kept.
        ConnectionError: if the learner or the replay server of `actors` dies. Likewise.
    """
    silence_tensorflow()
    folder, steps = Path(out).expanduser(), checked("steps", steps, Count)
    seed, envs = checked("seed", seed, Natural), checked("envs", envs, Count)
    checkpoint_seconds = checked("checkpoint_seconds", checkpoint_seconds, Positive)
    subprocess = checked("subprocess", subprocess, bool)
    if not isinstance(init_from, str | os.PathLike | None):
        raise UsageError(f"init_from is {init_from!r}, but it must be the folder of a run.")
    actors = checked("actors", actors, Count | None)
    refresh_steps = checked("refresh_steps", refresh_steps, Count)
    replay = _backend(AgentSource.of(agent), replay, actors, ray)
    source, world = AgentSource.of(agent, replay), EnvironmentSource.of(environment)
    plan = EvaluationPlan(
        sets=_sets(eval_sets) if eval_sets else {"held_out": [world]},
        every=-(-steps // 10) if eval_every is None else checked("eval_every", eval_every, Natural),
        episodes=checked("eval_episodes", eval_episodes, Count),
        episode_limit=checked("eval_episode_limit", eval_episode_limit, Count),
        seed=seed,
    )
    spec = _checked_spec(world, plan)
    lineup = make_lineup(spec, players, checked("shared_weights", shared_weights, bool))
    if lineup is not None and actors is not None:
        raise UsageError("--actors is for environments with one agent. Use --envs N --subprocess.")
    options = dict(config or {})
    description = source.describe([options])
    record = TrainingRecord(
        agent=source.name,
        agent_digest=None if source.code is None else source.code.own_digest(),
        environment=world.name,
        environment_digest=world.digest(),
        config=description.configs[0],
        seed=seed,
        envs=envs,
        replay=replay,
        versions=versions(replay),
        init_from=None if init_from is None else str(Path(init_from)),
        players={str(a): player.name for a, player in lineup.players.items()} if lineup else {},
        shared_weights=shared_weights,
        actors=actors,
    )
    setup = Setup(source, options, world, spec, seed, envs, subprocess, observers, lineup)

    @contextlib.contextmanager
    def assemble(checkpoint: Checkpoint | None) -> Iterator[Training]:
        with TrainingProgress(progress) as display, hire(checkpoint, display) as crew:
            saveable = crew.learning.saveable
            if eval_sets and not saveable:
                raise UsageError(f"To be evaluated, {source.name} needs save() and restore(state).")
            followed = plan if saveable else dataclasses.replace(plan, every=0)
            training = Training(folder, f"{source.name} on {world.name}", crew, followed, display)
            if checkpoint is not None:
                training.resume(checkpoint)
            yield training

    def hire(
        checkpoint: Checkpoint | None, display: TrainingProgress
    ) -> contextlib.AbstractContextManager[Crew]:
        if actors is None:
            return local_crew(setup, checkpoint)
        from berus.experiments._ray_crew import ray_crew

        return ray_crew(setup, checkpoint, ray or "local", actors, refresh_steps, display.say)

    with FolderLock(folder), contextlib.ExitStack() as stack:
        training = _resume(folder, record, lambda old: stack.enter_context(assemble(old)), force)
        if training is None:
            training = stack.enter_context(assemble(None))
            if init_from is not None:
                other = checkpoint_folder(Path(init_from).expanduser())
                training.start_from(Checkpoint.read(other))
            with _training_folder.starting(folder, record):
                training.write_checkpoint()
        return training.run(steps, checkpoint_seconds)


def _backend(agent: AgentSource, asked: str | None, actors: int | None, ray: str | None) -> str:
    """The back end of the run, after checking that the agent can have `actors`."""
    if actors is None:
        if ray is not None:
            raise UsageError("--ray says where actors run. Add --actors N, or leave it out.")
        check_backend(asked or "embedded")
        return asked or "embedded"
    check_ray(ray or "local")
    if (definition := agent.definition()) is None:
        raise UsageError(
            f"{agent.name} is a factory, whose acting and learning cannot be taken apart. "
            "--actors needs a built-in agent or an AgentDefinition."
        )
    if definition.sends_gradients:
        return "embedded"
    if asked not in (None, "reverb"):
        raise UsageError(f"Actors share their table through Reverb. Leave out --replay {asked}.")
    check_backend("reverb")
    return "reverb"


def _sets(given: Mapping[str, Any]) -> dict[str, list[EnvironmentSource]]:
    if not isinstance(given, Mapping):
        raise UsageError(f"eval_sets is {given!r}, but it must map names to environments.")
    sets = {}
    for name, members in given.items():
        listed = members if isinstance(members, list | tuple) else [members]
        if not listed:
            raise UsageError(f"The evaluation set {name!r} has no environments.")
        sets[str(name)] = [EnvironmentSource.of(member) for member in listed]
    return sets


def _checked_spec(world: EnvironmentSource, plan: EvaluationPlan) -> EnvironmentSpec:
    """The spec of `world`. A set that does not fit it is refused now, not after hours."""
    with contextlib.closing(world(0)) as environment:
        spec = make_environment_spec(environment)
    for source in (source for members in plan.sets.values() for source in members):
        if source is not world:
            with contextlib.closing(source(0)) as environment:
                check_same_spec(
                    source.name, make_environment_spec(environment), describe_spec(spec)
                )
    return spec


def _resume(
    folder: Path, record: TrainingRecord, make: Callable[[Checkpoint], Training], force: bool
) -> Training | None:
    """The run in `folder` as it was left, or None if a new run is to start."""
    try:
        checkpoint = _training_folder.find_checkpoint(folder, record)
        return None if checkpoint is None else make(checkpoint)
    except UsageError as error:
        if force:
            return None
        if "--force" in str(error):
            raise
        raise UsageError(
            f"Cannot resume {folder}: {error}\nNothing there was changed. Put the file back from "
            "a copy, choose another --out, or add --force to delete the run and start again."
        ) from None
