"""Runs that differ only in their seed, summarised together."""

import dataclasses
import functools
import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from berus.scorecard.redaction import path_without_secrets, without_secrets
from berus.scorecard.runs import ROWS, Run, Status, settings_but_seed

MARKS = {Status.COMPLETE: "", Status.ESTIMATE: "~", Status.PARTIAL: "*"}
MEANINGS = {
    Status.ESTIMATE: "estimate from the quick ids",
    Status.PARTIAL: "partial: scored on what ran, and not comparable with a full score",
}
PIXEL_MARKS = {"unsigned": "†", "unknown": "‡"}
"""For a score that MNIST went into. One from bsuite's own signed pixels has no mark."""


class Summary(NamedTuple):
    """A score over seeds."""

    mean: float
    margin: float | None
    """Half the width of the mean's 95% confidence interval; None for one seed."""
    seeds: int
    status: Status

    def __str__(self) -> str:
        margin = "" if self.margin is None else f" ± {self.margin:.2f}"
        return f"{self.mean:.2f}{MARKS[self.status]}{margin}"


@dataclasses.dataclass(frozen=True)
class Group:
    label: str
    runs: tuple[Run, ...]

    @functools.cached_property
    def summaries(self) -> dict[str, Summary]:
        """The summary of each of `ROWS` for which anything ran."""
        return {
            row: Summary(
                fmean(score.value for score in scores),
                margin([score.value for score in scores]),
                len(scores),
                max(score.status for score in scores),
            )
            for row in ROWS
            if (scores := [run.scores[row] for run in self.runs if row in run.scores])
        }

    @property
    def seeds(self) -> str:
        return "1 seed" if len(self.runs) == 1 else f"{len(self.runs)} seeds"

    def cell(self, row: str) -> str:
        """A row's summary as text, with its own count if some seeds lack it."""
        summary = self.summaries.get(row)
        if summary is None:
            return ""
        text = f"{summary}{PIXEL_MARKS.get(self.mnist_pixels(row) or '', '')}"
        return text if summary.seeds == len(self.runs) else f"{text} (n={summary.seeds})"

    def mnist_pixels(self, row: str) -> str | None:
        return next(filter(None, (run.mnist_pixels(row) for run in self.runs)), None)


def margin(values: Sequence[float]) -> float | None:
    """Half the width of Student's 95% confidence interval for the mean."""
    if len(values) < 2:
        return None
    from scipy.special import stdtrit

    return float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot steer a terminal or break a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """Groups runs by their record. A repeated seed is no new evidence, so it starts a new group."""
    members: list[list[Run]] = []
    for run in runs:
        home = next(
            (group for group in members if all(_is_other_seed(run, r) for r in group)), None
        )
        if home is None:
            members.append([run])
        else:
            home.append(run)
    firsts = [group[0] for group in members]
    labels = [_label(run, firsts) for run in firsts]
    labels = _told_apart(labels, [shown_path(run.name, run) for run in firsts])
    labels = _told_apart(labels, range(1, len(labels) + 1))  # They differ only in a secret.
    pairs = zip(labels, members, strict=True)
    return [Group(printable(label), (*group,)) for label, group in pairs]


def _told_apart(labels: Sequence[str], marks: Iterable[object]) -> list[str]:
    counts, pairs = Counter(labels), zip(labels, marks, strict=True)
    return [label if counts[label] == 1 else f"{label} ({mark})" for label, mark in pairs]


def _is_other_seed(run: Run, other: Run) -> bool:
    if run.record is None or other.record is None:
        return False
    return (
        settings_but_seed(run.record) == settings_but_seed(other.record)
        and run.record.seed != other.record.seed
    )


def settings(run: Run) -> dict[str, str]:
    """What was recorded of a run's options, as text that is fit to be shared."""
    shown = {key: without_secrets(key, value) for key, value in _options(run).items()}
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in shown.items()
    }


def shown_path(path: str, run: Run) -> str:
    return printable(path_without_secrets(path, _options(run)))


def _options(run: Run) -> dict[str, Any]:
    if run.record is None:
        return {}
    cap = {} if run.record.episodes is None else {"episodes": run.record.episodes}
    pixels = {} if run.record.mnist_pixels == "signed" else {"mnist_pixels": "unsigned"}
    return {"replay": run.record.replay, **cap, **pixels, **run.record.config}


def _label(run: Run, others: Sequence[Run]) -> str:
    """The agent's name, and the settings that tell it from other runs of that agent."""
    if run.record is None:
        return shown_path(run.name, run)
    own = _options(run)
    rivals = [_options(r) for r in others if r.record and r.record.agent == run.record.agent]
    differing = [
        f"{key}={text}"
        for key, text in settings(run).items()
        if key == "mnist_pixels"
        or any(key not in rival or repr(rival[key]) != repr(own[key]) for rival in rivals)
    ]
    return " ".join([run.record.agent, *differing])
