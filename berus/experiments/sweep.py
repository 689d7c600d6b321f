"""Runs an agent on bsuite ids, and resumes where an earlier run stopped."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from berus import scorecard, specs
from berus.agents.runtime.registry import check_built_in
from berus.config import Count, checked
from berus.environments import mnist
from berus.errors import UsageError
from berus.experiments.agents import AgentLike, AgentSource
from berus.experiments.pool import Done, Failed, LocalPool, Pool, available_cores
from berus.experiments.progress import SweepProgress
from berus.experiments.ray.session import check_ray
from berus.experiments.resuming import Code, Plan, Plans, plan_run
from berus.experiments.run_folder import FolderLock, name_to_resume, stored_record
from berus.experiments.sweep_folder import SweepFolder
from berus.experiments.sweep_job import Job, Outcome
from berus.experiments.sweep_plan import Item, Run, Shard, plan_items, plan_runs
from berus.experiments.work import SweepError, Work, chosen_pool, failure_lines, run_all
from berus.files import PathLike
from berus.payload import Modules, user_modules
from berus.replay import check_backend
from berus.run_record import RunRecord
from berus.scorecard.catalogue import experiment_of, select
from berus.signals import exit_on_sigterm

if TYPE_CHECKING:
    from berus.scorecard import Report

_NUMBER = specs.Array((), float)
ANY_ID = specs.EnvironmentSpec(None, specs.DiscreteArray(2), _NUMBER, _NUMBER)
"""What all of bsuite has in common: one discrete action, and a number for a reward."""


def bsuite(
    agent: AgentLike,
    *selectors: str | Iterable[str],
    out: PathLike,
    seed: int | None = None,
    seeds: Iterable[int] | None = None,
    config: Mapping[str, Any] | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    shard: str | tuple[int, int] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    episodes: int | None = None,
    replay: str | None = None,
    mnist_dir: PathLike | None = None,
    mnist_pixels: mnist.Pixels | None = None,
    stop_when_solved: bool | None = None,
    force: bool = False,
    progress: bool = True,
) -> "Report":
    """Runs `agent` on bsuite and returns the scores of everything in `out`.

    A run that resumes keeps its stored seed, config, episodes, replay, mnist_pixels and
    stop_when_solved, as far as they are left out here.

    Args:
        agent: a built-in name, "file.py:factory", "module:factory", a factory or a definition.
        selectors: ids, experiments, categories, "quick" or "all".
        out: the folder for the results. Ids that are finished there are not run again.
        seed: fixes all results; 0 by default.
        seeds: several seeds, each in a subfolder of `out`.
        config: options for a definition, or keywords for a factory.
        grid: values to try for some options. Each combination gets a subfolder.
        shard: "I/N" or (I, N), to run one of N parts of the work.
        workers: the number of processes; one for each core by default.
        ray: the address of a Ray cluster to run the ids on, or "local" for a private one.
        episodes: a cap on the episodes of each id.
        replay: a definition's back end, "embedded" (the default) or "reverb".
        mnist_dir: a folder that holds MNIST, in place of a download.
        mnist_pixels: "signed", as bsuite's loader gives them and by default, or "unsigned".
        stop_when_solved: end a deep_sea id once its score is final.
        force: delete results in `out` that come from another agent, code or settings.
        progress: show progress on standard error.

    Raises:
        UsageError: before any id runs, for a mistake in the arguments.
        SweepError: after all other ids have run, if some failed or lacked MNIST.
    """
    runs = plan_runs(Path(out).expanduser(), seed, seeds, config or {}, grid or {})
    stored = [] if force else [stored_record(run.folder, "bsuite") for run in runs]
    run_sweep(
        AgentSource.of(name_to_resume(agent, stored)),
        select([s for part in selectors for s in ([part] if isinstance(part, str) else part)]),
        runs,
        shard=shard,
        workers=workers,
        ray=ray,
        episodes=episodes,
        replay=replay,
        mnist_dir=mnist_dir,
        mnist_pixels=mnist_pixels,
        stop_when_solved=stop_when_solved,
        force=force,
        progress=progress,
    )
    return scorecard.report(os.path.expanduser(out), kind="bsuite")


def run_sweep(
    source: AgentSource,
    ids: Sequence[str],
    runs: list[Run],
    *,
    shard: str | tuple[int, int] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    episodes: int | None = None,
    replay: str | None = None,
    mnist_dir: PathLike | None = None,
    mnist_pixels: mnist.Pixels | None = None,
    stop_when_solved: bool | None = None,
    force: bool = False,
    progress: bool = True,
    inherits: bool = True,
) -> None:
    """Runs the unfinished `ids` of each of `runs`. The keywords are those of `bsuite`.

    With `inherits`, a new run takes the options that were left out from one that is resumed.
    """
    if replay is not None:
        check_backend(replay)
    if source.code is None:
        check_built_in(source.name, ANY_ID)
    workers = checked("workers", workers, Count | None)
    if ray is not None:
        check_ray(ray)
    share = Shard() if shard is None else Shard.of(shard)
    named = {
        "replay": replay,
        "episodes": checked("episodes", episodes, Count | None),
        "stop_when_solved": checked("stop_when_solved", stop_when_solved, bool | None),
        "mnist_pixels": None
        if mnist_pixels is None
        else checked("mnist_pixels", mnist_pixels, mnist.Pixels),
        "sharded": shard is not None,
    }
    mnist_dir = None if mnist_dir is None else Path(mnist_dir).expanduser().absolute()
    if mnist_dir is not None and any(map(needs_mnist, ids)):
        mnist.check(mnist_dir)

    with contextlib.ExitStack() as stack:
        stack.enter_context(exit_on_sigterm())
        display = stack.enter_context(SweepProgress(progress))
        local = stack.enter_context(LocalPool(workers or available_cores(), display.say))
        info = _inspect_agent(local, source, runs, named, inherits)
        pool = stack.enter_context(chosen_pool(local, ray, workers, display))
        folders = [
            SweepFolder(path, "bsuite", stack.enter_context(FolderLock(path, *share)), source.text)
            for path in (run.folder for run in runs)
        ]
        # A refusal for the last run must find the first one unchanged.
        choices = zip(folders, info.plans, strict=True)
        plans = [folder.choose(both, force) for folder, both in choices]
        for backend in {plan.record.replay for plan in plans}:
            check_backend(backend)
        for note in dict.fromkeys(plan.note for plan in plans if plan.note):
            display.say(note)
        for folder, plan in zip(folders, plans, strict=True):
            folder.resume(plan) if plan.resumes else folder.start(plan)
            stack.callback(folder.end)
        items = plan_items([plan.record.episodes for plan in plans], ids, share)
        sweep = _Sweep(source, info.modules, runs, plans, folders, mnist_dir, display)
        sweep.run(pool, items)


@dataclasses.dataclass
class _Sweep:
    """Runs the unfinished items in a pool, and saves each result in the folder of its run."""

    agent: AgentSource
    modules: Modules
    """The agent's modules as they were hashed. A worker that starts after an edit gets these."""
    runs: list[Run]
    plans: list[Plan]
    folders: list[SweepFolder]
    mnist_dir: Path | None
    display: SweepProgress

    def run(self, pool: Pool, items: list[Item]) -> None:
        pending = [item for item in items if not self.folders[item.run].has(item.bsuite_id)]
        if len(pending) < len(items):
            self.display.note(f"{len(items) - len(pending)} of {len(items)} ids are already done.")
        problems = []
        mnist_ids = sum(needs_mnist(item.bsuite_id) for item in pending)
        if self.mnist_dir is None and mnist_ids:
            try:
                self.mnist_dir = mnist.download()
            except mnist.DownloadError as error:
                pending = [item for item in pending if not needs_mnist(item.bsuite_id)]
                problems.append(f"{mnist_ids} of {len(items)} ids need MNIST. {error}")
                self.display.note("MNIST is not available, so its ids are left out.")
        works = [self._work(item, pool) for item in pending]
        failures = run_all(pool, works, self.modules, self.display, "ids")
        problems += failure_lines(failures, len(items), "ids")
        if problems:
            raise SweepError("\n".join([*problems, "Running again redoes only these ids."]))

    def _work(self, item: Item, pool: Pool) -> Work:
        folder = self.folders[item.run]

        def save(outcome: Outcome) -> str:
            folder.save(item.bsuite_id, outcome)
            return f"{outcome.steps:,} steps in {outcome.seconds:.1f} s"

        return Work(
            name=item.bsuite_id + (f" ({folder.path.name})" if len(self.runs) > 1 else ""),
            weight=item.expected_steps,
            task=self._job(item, pool),
            on_done=save,
            on_failure=functools.partial(folder.save_failure, item.bsuite_id),
        )

    @functools.cached_property
    def _mnist_files(self) -> dict[str, bytes]:
        assert self.mnist_dir is not None
        return mnist.files_in(self.mnist_dir)

    def _job(self, item: Item, pool: Pool) -> Job:
        sends_mnist = needs_mnist(item.bsuite_id) and not pool.shares_file_system
        plan = self.plans[item.run]
        return Job(
            bsuite_id=item.bsuite_id,
            seed=plan.record.seed,
            agent=dataclasses.replace(self.agent, replay=plan.record.replay),
            options={**plan.options, **self.runs[item.run].options},
            episodes=item.episodes,
            stop_when_solved=plan.record.stop_when_solved,
            mnist_pixels=plan.record.mnist_pixels,
            mnist_dir=self.mnist_dir,
            mnist_files=self._mnist_files if sends_mnist else None,
        )


def needs_mnist(bsuite_id: str) -> bool:
    return experiment_of(bsuite_id).task == "mnist"


class _AgentInfo(NamedTuple):
    plans: list[Plans]
    modules: Modules
    takes_seed: bool


def _inspect_agent(
    pool: Pool, agent: AgentSource, runs: list[Run], named: Mapping[str, Any], inherits: bool
) -> _AgentInfo:
    """Has a worker load the agent, so that this process never imports the agent's framework."""
    stored = [stored_record(run.folder, "bsuite") for run in runs]
    [(_, event)] = pool.run([functools.partial(_make_plans, agent, runs, named, stored, inherits)])
    if isinstance(event, Failed):
        raise UsageError(event.summary)
    assert isinstance(event, Done)
    info: _AgentInfo = event.value
    if not info.takes_seed:
        warnings.warn(
            f"{agent.name} takes no seed. The global generators are seeded for it, but any "
            "generator of its own will not follow --seed. Give it a `seed` parameter.",
            stacklevel=3,
        )
    return info


def _make_plans(
    agent: AgentSource,
    runs: list[Run],
    named: Mapping[str, Any],
    stored: list[RunRecord | None],
    inherits: bool,
    _: Callable[[float], None],
) -> _AgentInfo:
    code = Code.of(agent)
    sources = {} if agent.code is None else agent.code.sources()
    makers = [
        functools.partial(plan_run, code, run.options, {**named, "seed": run.seed}) for run in runs
    ]
    plans = [Plans.of(make, old) if old else None for make, old in zip(makers, stored, strict=True)]
    # A new seed or point of the grid inherits the stored options of a run that is resumed.
    resumed = (
        old
        for old, both in zip(stored, plans, strict=True)
        if old and both and isinstance(both.resumed, Plan) and not both.resumed.conflicts(old)
    )
    template = next(resumed, None) if inherits else None
    pairs = zip(makers, plans, strict=True)
    complete = [both or Plans.like(make, template) for make, both in pairs]
    return _AgentInfo(complete, user_modules(sources), agent.takes_seed())
