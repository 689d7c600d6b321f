"""Sorts training runs into groups: one agent with one set of settings, across tasks."""

import dataclasses
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import PurePath
from typing import Any

from berus.scorecard.groups import Identity, by_seeds, labels, settings_but_seed
from berus.scorecard.training.runs import DEFAULTS, Run

_CHOSEN = ("actors", "init_from", "demonstration_share")
"""Of `DEFAULTS`, the settings that never follow from the environment."""


@dataclasses.dataclass(eq=False)
class Group:
    cells: list[list[Run]]
    """Each holds the seeds of one task at one budget."""
    chosen: dict[str, Any]
    """The settings that did not merely follow from an environment."""
    label: str = ""

    @property
    def runs(self) -> list[Run]:
        return [run for cell in self.cells for run in cell]

    @property
    def is_shipped(self) -> bool:
        return self.cells[0][0].shipped_as is not None


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """In the order of their first runs. A shipped agent is one group, whatever its settings."""
    by_agent: dict[Hashable, list[Run]] = defaultdict(list)
    for run in runs:
        by_agent[run.shipped_as or settings_but_seed(run.record)].append(run)
    groups = [group for own in by_agent.values() for group in _across_tasks(own)]
    order = {run: number for number, run in enumerate(runs)}
    groups.sort(key=lambda group: min(order[run] for run in group.runs))
    for group, label in zip(groups, labels([_identity(group) for group in groups]), strict=True):
        group.label = label
    return groups


def _across_tasks(runs: Sequence[Run]) -> list[Group]:
    """For the runs of one agent and config. The tasks with most variants found the groups."""
    by_task: dict[Hashable, list[list[Run]]] = defaultdict(list)
    for cell in by_seeds(runs, _cell_key):
        by_task[cell[0].key].append(cell)
    if runs[0].shipped_as:
        return [Group([cell for cells in by_task.values() for cell in cells], {})]
    groups: list[Group] = []
    for cells in sorted(by_task.values(), key=len, reverse=True):
        waiting = [Group([cell], _chosen(cell[0], cells)) for cell in cells]
        while waiting:
            pairs = [(group, new) for new in waiting for group in groups if _fits(new, group)]
            if not pairs:
                groups.append(waiting.pop(0))
                continue
            group, new = max(pairs, key=lambda pair: _likeness(*pair))
            waiting.remove(new)
            group.cells += new.cells
            group.chosen |= new.chosen
    return groups


def _cell_key(run: Run) -> Hashable:
    settings = [getattr(run.record, name) for name in DEFAULTS]
    return run.key, run.budget, json.dumps(settings, sort_keys=True)


def _chosen(run: Run, cells: Sequence[list[Run]]) -> dict[str, Any]:
    """A setting is known to be a choice if another of the task's cells has it otherwise."""
    record = run.record
    may_be_batched = record.environment_digest is not None and record.envs > 1
    return {
        name: getattr(record, name)
        for name in DEFAULTS
        if name in _CHOSEN
        or (name == "envs" and not may_be_batched)
        or any(getattr(other.record, name) != getattr(record, name) for other, *_ in cells)
    }


def _fits(new: Group, group: Group) -> bool:
    run = new.cells[0][0]
    is_taken = any((own.key, own.budget) == (run.key, run.budget) for own, *_ in group.cells)
    return not is_taken and all(group.chosen.get(name, x) == x for name, x in new.chosen.items())


def _likeness(group: Group, new: Group) -> tuple[int, int]:
    """A cell that fits several groups joins the one of its own study, or else the most alike."""
    first, run = group.cells[0][0], new.cells[0][0]
    equal = sum(getattr(first.record, name) == getattr(run.record, name) for name in DEFAULTS)
    return len(_common_parts([first, run])), equal


def _common_parts(runs: Iterable[Run]) -> Sequence[str]:
    levels = zip(*(PurePath(run.name).parts for run in runs), strict=False)
    return [names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels)]


def _identity(group: Group) -> Identity:
    run = group.cells[0][0]
    if run.shipped_as:
        return Identity(run.shipped_as, {}, run.shipped_as)
    parts = _common_parts(group.runs)
    path = run.shown_path(os.path.join(*parts) if parts else run.name)
    return Identity(run.record.agent, run.options_with(group.chosen), path)
