"""Scores from the literature, for comparison with runs of the same ids."""

import csv
import functools
from collections.abc import Sequence
from importlib import resources
from statistics import fmean

from berus.scorecard.groups import Group
from berus.scorecard.runs import ROWS, Status

SOURCE = (
    'Hafner et al., "Mastering Diverse Domains through World Models" (arXiv 2301.04104v2), Table 13'
)
"""Where `published-scores.csv` comes from."""


@functools.cache
def by_agent() -> dict[str, dict[str, float]]:
    text = resources.files(__package__).joinpath("published-scores.csv").read_text("utf-8")
    table = {row.pop("experiment"): row for row in csv.DictReader(text.splitlines())}
    return {
        agent: {row: fmean(float(table[e][agent]) for e in names) for row, names in ROWS.items()}
        for agent in table["catch"]
    }


def published_beside(groups: Sequence[Group]) -> dict[str, dict[str, float]]:
    """Published scores by agent and row, for the rows on which a group finished every id."""
    rows = [
        row
        for row in ROWS
        if any(row in g.summaries and g.summaries[row].status is Status.COMPLETE for g in groups)
    ]
    if not rows:
        return {}
    return {agent: {row: scores[row] for row in rows} for agent, scores in by_agent().items()}
