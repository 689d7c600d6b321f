"""Trains an agent in an environment, and resumes where an earlier run stopped."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from berus.agents.runtime.checkpoint import Checkpoint
from berus.agents.runtime.registry import check_built_in
from berus.config import Count, Natural, Positive, checked
from berus.environments.source import EnvironmentLike, EnvironmentSource
from berus.errors import UsageError
from berus.experiments.agents import AgentLike, AgentSource
from berus.experiments.environment_facts import EnvironmentFacts
from berus.experiments.resuming import Plans
from berus.experiments.run_folder import CHECKPOINT, FORCE, FolderLock, RunFolder, stored_record
from berus.experiments.training_request import TrainingRequest, check_sets, evaluation_sets
from berus.files import PathLike
from berus.loops import EnvLoopObserver
from berus.machine import share_gpu, silence_tensorflow
from berus.run_record import VERSION_1
from berus.signals import exit_on_sigterm
from berus.specs import has_several_agents
from berus.user_code import forget_edited_modules


def train(
    agent: AgentLike,
    environment: EnvironmentLike,
    *,
    out: PathLike,
    steps: int,
    seed: int | None = None,
    config: Mapping[str, Any] | None = None,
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
    checkpoint_seconds: float | None = None,
    init_from: PathLike | None = None,
    observers: Callable[[], Sequence[EnvLoopObserver]] | None = None,
    force: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Trains `agent` until the run in `out` has had `steps` environment steps.

    A run that resumes keeps its stored seed, config, envs, read, action_mask, shared_weights,
    players, actors, replay and what it is evaluated on, as far as they are left out here.

    Args:
        agent: a built-in name, "file.py:factory", "module:factory", a factory or a definition.
        environment: a name such as "gym:CartPole-v1", or a factory that takes a seed.
        out: the folder of the run. A run that is there resumes.
        steps: the total over all environments and all earlier calls.
        seed: fixes the run; 0 by default.
        config: options for a definition, or keywords for a factory.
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
        replay: a definition's back end, "embedded" or "reverb".
        eval_sets: named sets of environments to evaluate on; the first picks the best policy.
            The default is `environment` on a held-out seed.
        eval_every: steps between evaluations: 0 for none. By default it is a tenth of `steps`, and
            some are skipped if they have cost half as many steps as training.
        eval_episodes: episodes in each environment of each set; 10 by default.
        eval_episode_limit: steps after which an evaluation episode is cut short. By default it
            follows from `steps` and from how long the training episodes are.
        checkpoint_seconds: the time between checkpoints. By default it is 120, or 25 times what
            the last one took if that is more. One is also written at the end.
        init_from: the folder of another run, whose latest weights a new run starts from.
        observers: makes the observers of one environment, whose metrics join the episode log.
        force: if the run in `out` differs, is damaged or had other code, start again.
        progress: show progress on standard error.

    Returns:
        "steps", "episodes", "recent_return" over the last 100 training episodes, the latest
        "evaluation" of each set, and the "steps" and "mean_return" of the "best" policy.

    Raises:
        UsageError: for a mistake in the arguments, or a damaged checkpoint.
        FloatingPointError: if a loss, or a number from the environment, is not finite.
        ConnectionError: if the learner or the replay server of `actors` dies.
        SystemExit: on SIGTERM, once a checkpoint is written.
    """
    silence_tensorflow()
    share_gpu()
    forget_edited_modules()
    path, steps = Path(out).expanduser(), checked("steps", steps, Count)
    checkpoint_seconds = checked("checkpoint_seconds", checkpoint_seconds, Positive | None)
    if not isinstance(init_from, str | os.PathLike | None):
        raise UsageError(f"init_from is {init_from!r}, but it must be the folder of a run.")
    agent_source, environment_source = AgentSource.of(agent), EnvironmentSource.of(environment)
    sets = evaluation_sets(eval_sets) if eval_sets else {}
    envs, subprocess = checked("envs", envs, Count | None), checked("subprocess", subprocess, bool)
    facts = EnvironmentFacts.of(environment_source, envs, subprocess)
    check_sets(facts.spec, sets)
    request = TrainingRequest(
        folder=path,
        agent=agent_source,
        environment=environment_source,
        steps=steps,
        options=dict(config or {}),
        settings={
            "seed": checked("seed", seed, Natural | None),
            "envs": envs,
            "action_mask": checked("action_mask", action_mask, bool | None),
            "actors": checked("actors", actors, Count | None),
            "replay": replay,
            "shared_weights": checked("shared_weights", shared_weights, bool | None),
            "eval_episodes": checked("eval_episodes", eval_episodes, Count | None),
            "eval_episode_limit": checked("eval_episode_limit", eval_episode_limit, Count | None),
        },
        players=players,
        read=read,
        sets=sets,
        eval_every=checked("eval_every", eval_every, Natural | None),
        init_from=None if init_from is None else str(Path(init_from)),
        subprocess=subprocess,
        ray=ray,
        refresh_steps=checked("refresh_steps", refresh_steps, Count),
        observers=observers,
        progress=progress,
        facts=facts,
    )
    if request.agent.code is None and not has_several_agents(facts.spec):
        check_built_in(request.agent.name, facts.spec)
    stored = stored_record(path, "training")
    plans = Plans.of(request.plan, stored)

    def may_go_on() -> bool:
        # Version 1's hash of a callable could differ between processes, so it proves no edit.
        is_unsure = stored and callable(agent) and str(stored.agent_digest).startswith(VERSION_1)
        return bool(is_unsure) or (checkpointed_steps(path) or 0) < steps

    with exit_on_sigterm(), FolderLock(path) as lock, contextlib.ExitStack() as stack:
        folder = RunFolder(path, "training", lock, agent_source.text)
        plan = folder.choose(plans, force, may_go_on)
        request, loop = request.with_stored_sets(plan), None
        if plan.resumes:
            with _resuming(path, force):
                checkpoint = Checkpoint.read(path / CHECKPOINT)
                loop = stack.enter_context(request.training_loop(plan, checkpoint))
        if loop is not None:
            if stored and request.init_from not in (None, stored.init_from):
                message = f"{path} already holds a run, so --init-from {init_from} has no effect."
                warnings.warn(message, stacklevel=2)
            folder.resume(plan)
        else:
            loop = stack.enter_context(request.training_loop(plan, None))
            if request.initial_checkpoint is not None:
                loop.start_from(request.initial_checkpoint)
            folder.start(plan)
            loop.write_checkpoint()
        return loop.run(steps, checkpoint_seconds, folder.adopt_edits)


def checkpointed_steps(folder: Path) -> int | None:
    """The step from which the run in `folder` can go on, if it can."""
    with contextlib.suppress(UsageError, OSError, KeyError):
        checkpoint = Checkpoint.read(folder / CHECKPOINT)
        if checkpoint.agent is not None:
            return checkpoint.steps
    return None


@contextlib.contextmanager
def _resuming(folder: Path, force: bool) -> Iterator[None]:
    """Explains an error in resuming. With `force` it drops the error, and the run starts again."""
    try:
        yield
    except UsageError as error:
        if not force:
            raise UsageError(
                f"Cannot resume {folder}: {error}\nNothing there was changed. Fix that, {FORCE}."
            ) from None
