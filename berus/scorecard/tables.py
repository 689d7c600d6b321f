"""The scores as tables for other programs: CSV, LaTeX and pandas."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from berus.loggers.csv import inert_cell
from berus.scorecard.catalogue import CATEGORIES, EXPERIMENTS
from berus.scorecard.groups import MARKS, MEANINGS, PIXEL_MARKS, Group
from berus.scorecard.published import SOURCE, published_beside, published_cell, published_pixels
from berus.scorecard.runs import MEAN, MNIST_ROWS
from berus.scorecard.scoring import RULES, episodes_run, solved_at

_SECTIONS = {"experiment": tuple(EXPERIMENTS), "category": tuple(CATEGORIES), "overall": (MEAN,)}

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        **{character: f"{{{character}}}" for character in "[]"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"$\sim$",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
    }
)
_ID_COLUMNS = [
    *("run", "group", "seed", "bsuite_id", "experiment", "setting", "value"),
    *("episodes", "finished", "mean_regret", "solved_at", "score", "mnist_pixels"),
]


def sections(groups: Sequence[Group]) -> dict[str, list[str]]:
    """The rows on which anything ran, by kind."""
    ran = {row for group in groups for row in group.summaries}
    kinds = {kind: [row for row in rows if row in ran] for kind, rows in _SECTIONS.items()}
    return {kind: rows for kind, rows in kinds.items() if rows}


def caveats(groups: Sequence[Group]) -> list[str]:
    """What the signs in the groups' cells mean."""
    summaries = [summary for group in groups for summary in group.summaries.values()]
    statuses = {summary.status for summary in summaries}
    notes = [f"{MARKS[status]} {MEANINGS[status]}" for status in MEANINGS if status in statuses]
    if any(summary.margin is not None for summary in summaries):
        notes.insert(0, "± 95% confidence interval over seeds")
    has_published = any(MNIST_ROWS & scores.keys() for scores in published_beside(groups).values())
    if has_published or any(group.mnist_pixels(MEAN) == "unsigned" for group in groups):
        probably = " (for a published score, very probably)" * has_published
        notes.append(f"{PIXEL_MARKS['unsigned']} unsigned MNIST pixels{probably}; unmarked: signed")
    if has_published:
        notes.append(f"{PIXEL_MARKS['unknown']} it is not known which MNIST pixels this agent saw")
    return notes


def to_csv(groups: Sequence[Group]) -> str:
    """A line for each agent and score, at full precision."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["agent", "kind", "name", "mean", "ci95", "seeds", "status", "mnist_pixels"])
    kinds = {row: kind for kind, rows in sections(groups).items() for row in rows}
    for group in groups:
        for row, kind in kinds.items():
            if s := group.summaries.get(row):
                cells = [
                    kind,
                    row,
                    s.mean,
                    s.margin,
                    s.seeds,
                    s.status.word,
                    group.mnist_pixels(row),
                ]
                writer.writerow([inert_cell(group.label), *cells])
    for agent, scores in published_beside(groups).items():
        writer.writerows(
            [
                agent,
                kind,
                row,
                round(scores[row], 4),
                None,
                None,
                "published",
                published_pixels(agent, row),
            ]
            for row, kind in kinds.items()
            if row in scores
        )
    return text.getvalue()


def to_latex(groups: Sequence[Group]) -> str:
    """A `tabular` for the booktabs package."""
    published = published_beside(groups)
    count = len(groups) + len(published)

    def line(*cells: str) -> str:
        return " & ".join(cell.translate(_LATEX_ESCAPES) for cell in cells) + r" \\"

    lines = [
        rf"\begin{{tabular}}{{l{'l' * count}}}",
        r"\toprule",
        line("", *(group.label for group in groups), *published),
        line("", *(group.seeds for group in groups), *["published"] * len(published)),
    ]
    for rows in sections(groups).values():
        lines.append(r"\midrule")
        for row in rows:
            theirs = [published_cell(a, row) if row in s else "" for a, s in published.items()]
            lines.append(line(row, *(group.cell(row) for group in groups), *theirs))
    lines.append(r"\bottomrule")
    for note in caveats(groups) + [f"Published: {SOURCE}"] * bool(published):
        escaped = note.translate(_LATEX_ESCAPES)
        lines.append(rf"\multicolumn{{{count + 1}}}{{l}}{{\footnotesize {escaped}}} \\")
    return "\n".join([*lines, r"\end{tabular}", ""])


def to_frame(groups: Sequence[Group]) -> Any:
    import pandas as pd

    rows = [
        (
            run.name,
            group.label,
            run.record.seed if run.record else None,
            bsuite_id,
            experiment.name,
            experiment.setting,
            experiment.value_of(bsuite_id) if experiment.setting else None,
            episodes_run(history),
            bsuite_id not in run.unfinished,
            (rule := RULES[experiment.task]).mean_regret(history),
            solved_at(bsuite_id, history),
            rule.score(rule, {bsuite_id: history}),
            run.mnist_pixels(experiment.name),
        )
        for group in groups
        for run in group.runs
        for experiment in EXPERIMENTS.values()
        for bsuite_id, history in run.histories_of(experiment).items()
    ]
    return pd.DataFrame(rows, columns=_ID_COLUMNS).astype({"value": float, "solved_at": "Int64"})
