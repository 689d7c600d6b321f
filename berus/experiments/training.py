"""`berus.train`: one training run in this process, or a study of many in a pool."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from berus import scorecard
from berus.config import Natural, checked
from berus.datasets import DatasetLike
from berus.environments.source import EnvironmentLike
from berus.errors import UsageError
from berus.experiments.agents import AgentLike, AgentSource
from berus.experiments.progress import TrainingProgress
from berus.experiments.recordings import SpecsOnly
from berus.experiments.run_folder import name_to_resume, stored_record
from berus.experiments.study_plan import is_suite, plan_cells, plan_tasks
from berus.experiments.sweep_plan import Run, plan_runs
from berus.experiments.training_arguments import common_arguments
from berus.experiments.watchers import Callback, Loggers
from berus.files import PathLike
from berus.loggers import Logger
from berus.loops import EnvLoopObserver
from berus.run_record import RunRecord
from berus.specs import EnvironmentSpec
from berus.user_code import forget_edited_modules


def train(
    agent: AgentLike,
    environment: EnvironmentLike | Sequence[EnvironmentLike] | EnvironmentSpec,
    *,
    out: PathLike,
    steps: int | None = None,
    seed: int | None = None,
    config: Mapping[str, Any] | None = None,
    seeds: Iterable[int] | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    workers: int | None = None,
    shard: str | tuple[int, int] | None = None,
    envs: int | None = None,
    subprocess: bool = False,
    read: Mapping[str, str] | None = None,
    action_mask: bool | None = None,
    shared_weights: bool | None = None,
    players: Mapping[Any, AgentLike] | None = None,
    actors: int | None = None,
    refresh_steps: int = 100,
    ray: str | None = None,
    replay: str | None = None,
    eval_sets: Mapping[str, EnvironmentLike | Sequence[EnvironmentLike]] | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    eval_episode_limit: int | None = None,
    final_episodes: int | None = None,
    checkpoint_seconds: float | None = None,
    drop_replay: bool = False,
    init_from: PathLike | None = None,
    dataset: DatasetLike | None = None,
    demonstrations: DatasetLike | None = None,
    demonstration_share: float | None = None,
    observers: Callable[[], Sequence[EnvLoopObserver]] | None = None,
    loggers: Logger | Loggers | None = None,
    callback: Callback | None = None,
    force: bool = False,
    progress: bool = True,
) -> Any:
    """Trains `agent` until the run in `out` has had `steps` environment steps.

    A run that resumes keeps its stored seed, config, envs, read, action_mask, shared_weights,
    players, actors, replay, recordings and what it is evaluated on, unless they are named here.

    A list of environments, a suite, `seeds`, `grid`, `workers`, `shard`, or `ray` without `actors`
    makes a study: each combination is such a run, in a worker process and a subfolder of `out`.

    Args:
        agent: a built-in name, "file.py:factory", "module:factory", a factory or a definition.
        environment: a name such as "gym:CartPole-v1", or a factory that takes a seed. Or a suite
            such as "suite:classic", or a list of any of these.
        out: the folder of the run. A run that is there resumes.
        steps: the total over all environments and all earlier calls. A suite has its own.
        seed: fixes the run; 0 by default.
        config: options for a definition, or keywords for a factory.
        seeds: several seeds, in place of `seed`.
        grid: values to try for some options, in every combination.
        workers: the number of runs at a time; by default, one for each core.
        shard: "I/N" or (I, N), to carry out one of N parts of a study.
        envs: the number of environments that are stepped side by side. By default it is 1, or the
            size of the batch if the factory makes a Gymnasium vector environment.
        subprocess: give each of them a process of its own. The results are the same.
        read: how to read some fields of the observation, as in {"camera": "CHW"}.
        action_mask: whether a mask in `info` or from `action_masks()` is added to the observation
            as `legal_actions`. By default it is, for every agent that keeps to that field.
        shared_weights: with several agents, those whose specs are alike share one learner.
        players: with several agents, what plays some of them in place of `agent`.
        actors: the number of processes that act, each in `envs` environments. They, a learner, a
            replay server and an evaluator run on Ray. By default, everything is in this process.
        refresh_steps: the steps of an actor between its requests for the learner's weights.
        ray: the address of the Ray cluster for `actors`. By default, a private local one starts.
            Without `actors`, the cluster on which whole runs are carried out.
        replay: a definition's back end, "embedded" or "reverb".
        eval_sets: named sets of environments to evaluate on; the first picks the best policy.
            The default is `environment` on a held-out seed.
        eval_every: steps between evaluations: 0 for none. By default it is a tenth of `steps`, and
            some are skipped if they have cost half as many steps as training.
        eval_episodes: episodes in each environment of each set; 10 by default.
        eval_episode_limit: steps after which an evaluation episode is cut short. By default it
            follows from `steps` and from how long the training episodes are.
        final_episodes: the fresh episodes that give the last policy's final score: 0 for none. By
            default there are from 10 to 100, unless `eval_every` is 0.
        checkpoint_seconds: the time between checkpoints. By default it is 120, or 25 times what
            the last one took if that is more. One is also written at the end.
        drop_replay: delete a run's replay tables once it has its steps. It cannot train on then.
        init_from: the folder of another run, whose latest weights a new run starts from.
        dataset: recorded episodes to learn from alone: a file, "minari:ID" or a `Dataset`. Then
            `steps` counts updates, and `environment` only evaluates. It may be just a spec.
        demonstrations: likewise, to learn from beside the agent's own steps.
        demonstration_share: the share of each batch that they take; 0.25 by default.
        observers: makes the observers of one environment, whose metrics join the episode log.
        loggers: get each row of the logs as it is written, with keys such as
            "train/episode_return" and "steps". Or a function that makes them from a run's folder;
            those are closed when that run ends.
        callback: gets the same rows. If it returns True, the run ends within 1,000 steps.
        force: if the run in `out` differs, is damaged or had other code, start again.
        progress: show progress on standard error.

    Returns:
        "steps", "episodes", "recent_return" over the last 100 training episodes, the latest
        "evaluation" of each set, the "steps" and "mean_return" of the "best" policy, the "final"
        score of the last one, and whether the callback has "stopped" the run. For a study, the
        `berus.report` of everything in `out`.

    Raises:
        UsageError: for a mistake in the arguments, or a damaged checkpoint.
        SweepError: once all other runs of a study have ended, if some failed.
        FloatingPointError: if a loss, or a number from the environment, is not finite.
        ConnectionError: if the learner or the replay server of `actors` dies.
        SystemExit: on SIGTERM, once a checkpoint is written.
    """
    forget_edited_modules()
    path = Path(out).expanduser()
    source = AgentSource.of(name_to_resume(agent, [] if force else _stored_records(path)))
    if isinstance(environment, EnvironmentSpec):
        if dataset is None:
            raise UsageError("With specs in place of an environment, a run needs a dataset.")
        environment = functools.partial(SpecsOnly, environment)
        if not eval_sets:
            eval_every = final_episodes = 0
    is_list = isinstance(environment, list | tuple)
    tasks = plan_tasks(environment if is_list else [environment], steps)  # type: ignore[arg-type, list-item]
    has_actors = actors is not None or any(run.actors is not None for run in _stored_records(path))
    common = common_arguments(
        envs=envs,
        subprocess=subprocess,
        read=read,
        action_mask=action_mask,
        shared_weights=shared_weights,
        players=players,
        actors=actors,
        refresh_steps=refresh_steps,
        ray=ray if has_actors else None,
        replay=replay,
        eval_sets=eval_sets,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
        eval_episode_limit=eval_episode_limit,
        final_episodes=final_episodes,
        checkpoint_seconds=checkpoint_seconds,
        drop_replay=drop_replay,
        init_from=init_from,
        dataset=dataset,
        demonstrations=demonstrations,
        demonstration_share=demonstration_share,
        observers=observers,
        loggers=loggers,
        callback=callback,
        force=force,
    )
    ray = None if has_actors else ray
    has_subfolders = is_list or is_suite(environment) or seeds is not None or bool(grid)
    if not has_subfolders:
        runs = [Run(path, checked("seed", seed, Natural | None), dict(config or {}))]
        cells = [(tasks[0], plan_cells(source, tasks[0], runs, common))]
        if (workers, shard, ray) == (None, None, None):
            from berus.experiments.train_run import train_run

            return train_run(cells[0][1][0], TrainingProgress(progress))
    else:
        runs = plan_runs(Path(), seed, seeds, config or {}, grid or {}, always_subfolders=True)
        cells = []
        for task in tasks:
            own = [run._replace(folder=path / task.word / run.folder) for run in runs]
            cells.append((task, plan_cells(source, task, own, common)))
    from berus.experiments.study import run_study

    run_study(path, cells, shard=shard, workers=workers, ray=ray, progress=progress)
    return scorecard.report(os.path.expanduser(out), kind="training")


def _stored_records(folder: Path) -> list[RunRecord]:
    """The record of the run there, or of the first run of the study there, if there is one."""
    for place in itertools.chain([folder], sorted(folder.glob("*/*seed=*"))):
        if record := stored_record(place, "training"):
            return [record]
    return []
