"""The scores as tables for a terminal."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from berus.scorecard.coverage import gaps, headline
from berus.scorecard.groups import Group, shown_path
from berus.scorecard.published import SOURCE, published_beside, published_cell
from berus.scorecard.runs import MEAN, ROWS
from berus.scorecard.tables import caveats, sections

_PADDING = 3
_NAME_WIDTH = max(map(len, ROWS)) + _PADDING
_MAX_HEADING_WIDTH = 28


class _Column(NamedTuple):
    heading: str
    cells: dict[str, str]
    style: str = ""

    @property
    def width(self) -> int:
        heading = min(max(map(cell_len, self.heading.split())), _MAX_HEADING_WIDTH)
        return max([heading, len("10 seeds"), *map(len, self.cells.values())])


def render(groups: Sequence[Group], width: int) -> Iterator[RenderableType]:
    """As many tables as it takes to show every column in full, then the notes."""
    rows = sections(groups)
    columns = [
        _Column(f"{group.label}\n{group.seeds}", {row: group.cell(row) for row in ROWS})
        for group in groups
    ] + _published_columns(groups)
    while rows and columns:
        count, used = 1, _NAME_WIDTH + columns[0].width
        while count < len(columns) and (used := used + _PADDING + columns[count].width) <= width:
            count += 1
        yield _table(columns[:count], rows)
        yield Text()
        columns = columns[count:]
    yield from map(Text, _notes(groups))


def _published_columns(groups: Sequence[Group]) -> list[_Column]:
    """The published scores of the agents that ran, and the best on each row."""
    published = published_beside(groups)
    if not published:
        return []
    agents = {run.record.agent for group in groups for run in group.runs if run.record}
    columns = [
        _Column(f"published\n{agent}", {row: published_cell(agent, row) for row in scores}, "dim")
        for agent, scores in published.items()
        if agent in agents
    ]
    rows = next(iter(published.values()))
    best = {
        row: published_cell(max(published, key=lambda a: published[a][row]), row) for row in rows
    }
    return [*columns, _Column("published\nbest", best, "dim")]


def _table(columns: Sequence[_Column], rows: dict[str, list[str]]) -> Table:
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False)
    table.add_column(no_wrap=True)
    for column in columns:
        table.add_column(
            Text(column.heading), style=column.style, width=column.width, overflow="fold"
        )
    for section in rows.values():
        for row in section:
            cells = (Text(column.cells.get(row, "")) for column in columns)
            table.add_row(row, *cells, style="bold" if row == MEAN else None)
        table.add_section()
    return table


def _notes(groups: Sequence[Group]) -> Iterator[str]:
    yield from caveats(groups)
    if published_beside(groups):
        yield f"Published scores: {SOURCE}."
    for group in groups:
        for run in group.runs:
            yield " ".join([f"{shown_path(run.name, run)}: {headline(run)}.", *gaps(run, limit=5)])
