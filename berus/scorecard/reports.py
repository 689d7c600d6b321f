"""The report on some runs, and the forms that it can take."""

import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from berus.errors import UsageError, unknown
from berus.files import PathLike, atomic_write
from berus.run_record import RECORD_NAME
from berus.scorecard import tables
from berus.scorecard.catalogue import EXPERIMENTS
from berus.scorecard.groups import group_runs
from berus.scorecard.results import is_results_name
from berus.scorecard.runs import Run, load_runs

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import Console, ConsoleOptions, RenderableType

_FIGURE_FORMATS = ("pdf", "svg", "png")


def report(*dirs: PathLike) -> "Report":
    """Scores the bsuite results in `dirs`, each a run's folder or a folder of runs.

    A name such as "berus:dqn" stands for results that come with berus.
    """
    return Report(load_runs(dirs))


class Report:
    """bsuite scores of one or more runs. Make one with `berus.report`; print it for a table."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs
        self._groups = group_runs(runs)

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """The scores and coverage of each run, by its folder: what `--json` prints."""
        return {run.name: run.to_dict() for run in self._runs}

    def to_frame(self) -> "pd.DataFrame":
        """A row for each run and id, with the id's regret and its score taken alone."""
        return tables.to_frame(self._groups)

    def write_csv(self, path: PathLike) -> None:
        """Writes a line for each agent and score, with its mean, interval and count of seeds."""
        _write(path, tables.to_csv(self._groups).encode())

    def write_latex(self, path: PathLike) -> None:
        """Writes the table of scores as a `tabular`, which needs the booktabs package."""
        _write(path, tables.to_latex(self._groups).encode())

    def write_html(self, path: PathLike) -> None:
        """Writes the whole report as one self-contained page."""
        from berus.scorecard.page import to_html

        _write(path, to_html(self._groups).encode())

    def write_figures(self, folder: PathLike, file_format: str = "pdf") -> None:
        """Writes `radar`, `bars` and two figures for each experiment, as pdf, svg or png."""
        if file_format not in _FIGURE_FORMATS:
            raise unknown("figure format", file_format, _FIGURE_FORMATS)
        from berus.scorecard.experiment_plots import learning, scaling, standalone
        from berus.scorecard.overview_plots import bars, radar
        from berus.scorecard.style import render

        figures = {plot.__name__: functools.partial(plot, self._groups) for plot in (radar, bars)}
        for name in tables.sections(self._groups).get("experiment", []):
            for plot in (learning, scaling):
                figures[f"{name}-{plot.__name__}"] = functools.partial(
                    standalone, plot, EXPERIMENTS[name], self._groups
                )
        for name, draw in figures.items():
            _write(Path(folder, f"{name}.{file_format}"), render(draw, file_format))

    def __rich_console__(
        self, console: "Console", options: "ConsoleOptions"
    ) -> Iterator["RenderableType"]:
        from berus.scorecard.terminal import render

        return render(self._groups, options.max_width)

    def __repr__(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        Console(file=text, width=100, force_jupyter=False, color_system=None).print(self)
        return text.getvalue().rstrip()


def _write(path: PathLike, content: bytes) -> None:
    target = Path(path).resolve()
    if target.name == RECORD_NAME or is_results_name(target.name):
        raise UsageError(f"{path} is the name of a run's own file. Choose another for the report.")
    if target.exists() and not target.is_file():
        raise UsageError(f"{path} exists and is not a file. Name a file to write.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(target) as file:
            file.write(content)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
