"""Runs an agent on bsuite ids, and resumes where an earlier run stopped."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from berus import scorecard, specs
from berus.agents.runtime.registry import check_built_in
from berus.config import Count, checked
from berus.environments import mnist
from berus.errors import UsageError
from berus.experiments.agents import AgentLike, AgentSource
from berus.experiments.pool import Done, Failed, LocalPool, Pool, Progress, available_cores
from berus.experiments.progress import SweepProgress
from berus.experiments.ray.session import check_ray
from berus.experiments.resuming import Code, Plan, Plans, plan_run
from berus.experiments.run_folder import FolderLock, stored_record
from berus.experiments.sweep_folder import SweepFolder
from berus.experiments.sweep_job import Job
from berus.experiments.sweep_plan import Item, Run, Shard, plan_items, plan_runs
from berus.files import PathLike
from berus.payload import Modules, user_modules
from berus.replay import check_backend
from berus.run_record import RunRecord
from berus.scorecard.catalogue import experiment_of, select
from berus.signals import exit_on_sigterm

if TYPE_CHECKING:
    from berus.scorecard import Report

_FAILURES_LISTED = 5
_NUMBER = specs.Array((), float)
_ANY_ID = specs.EnvironmentSpec(None, specs.DiscreteArray(2), _NUMBER, _NUMBER)
"""What all of bsuite has in common: one discrete action, and a number for a reward."""


class SweepError(RuntimeError):
    """Some ids failed or could not run. The others have finished, and their results are saved."""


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
    if replay is not None:
        check_backend(replay)
    source = AgentSource.of(agent)
    if source.code is None:
        check_built_in(source.name, _ANY_ID)
    ids = select([s for part in selectors for s in ([part] if isinstance(part, str) else part)])
    runs = plan_runs(Path(out).expanduser(), seed, seeds, config or {}, grid or {})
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
    if mnist_dir is not None and any(map(_needs_mnist, ids)):
        mnist.check(mnist_dir)

    with contextlib.ExitStack() as stack:
        stack.enter_context(exit_on_sigterm())
        display = stack.enter_context(SweepProgress(progress))
        local = stack.enter_context(LocalPool(workers or available_cores(), display.say))
        info = _inspect_agent(local, source, runs, named)
        pool: Pool = local
        if ray is not None:
            from berus.experiments.ray.pool import ray_pool

            local.close()
            pool = stack.enter_context(ray_pool(ray, workers, display.say))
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
    return scorecard.report(os.path.expanduser(out))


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
        mnist_ids = sum(_needs_mnist(item.bsuite_id) for item in pending)
        if self.mnist_dir is None and mnist_ids:
            try:
                self.mnist_dir = mnist.download()
            except mnist.DownloadError as error:
                pending = [item for item in pending if not _needs_mnist(item.bsuite_id)]
                problems.append(f"{mnist_ids} of {len(items)} ids need MNIST. {error}")
                self.display.note("MNIST is not available, so its ids are left out.")
        if failures := self._execute(pool, pending):
            problems.append(f"{len(failures)} of {len(items)} ids failed:")
            problems += failures[:_FAILURES_LISTED] + ["  ..."] * (len(failures) > _FAILURES_LISTED)
        if problems:
            raise SweepError("\n".join([*problems, "Running again redoes only these ids."]))

    def _execute(self, pool: Pool, items: list[Item]) -> list[str]:
        """Returns a message for each failure."""
        failures = []
        self.display.start([item.expected_steps for item in items])
        jobs = [self._job(item, pool) for item in items]
        for number, event in pool.run(jobs, self.modules):
            item = items[number]
            folder = self.folders[item.run]
            name = item.bsuite_id + (f" ({folder.path.name})" if len(self.runs) > 1 else "")
            match event:
                case Progress(fraction):
                    self.display.advance(number, fraction)
                case Done(outcome):
                    folder.save(item.bsuite_id, outcome)
                    message = f"{name}: {outcome.steps:,} steps in {outcome.seconds:.1f} s"
                    self.display.end(number, message)
                case Failed(summary, details):
                    path = folder.save_failure(item.bsuite_id, details)
                    headline = summary.partition("\n")[0][:300]
                    failures.append(f"  {name}: {headline}\n    See {path}")
                    self.display.end(number, f"{name} failed: {headline}")
        return failures

    @functools.cached_property
    def _mnist_files(self) -> dict[str, bytes]:
        assert self.mnist_dir is not None
        return mnist.files_in(self.mnist_dir)

    def _job(self, item: Item, pool: Pool) -> Job:
        sends_mnist = _needs_mnist(item.bsuite_id) and not pool.shares_file_system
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


def _needs_mnist(bsuite_id: str) -> bool:
    return experiment_of(bsuite_id).task == "mnist"


class _AgentInfo(NamedTuple):
    plans: list[Plans]
    modules: Modules
    takes_seed: bool


def _inspect_agent(
    pool: Pool, agent: AgentSource, runs: list[Run], named: Mapping[str, Any]
) -> _AgentInfo:
    """Has a worker load the agent, so that this process never imports the agent's framework."""
    stored = [stored_record(run.folder, "bsuite") for run in runs]
    [(_, event)] = pool.run([functools.partial(_make_plans, agent, runs, named, stored)])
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
    template = next(resumed, None)
    complete = [
        both or Plans(make(template)._replace(resumes=False), None)
        for make, both in zip(makers, plans, strict=True)
    ]
    return _AgentInfo(complete, user_modules(sources), agent.takes_seed())
