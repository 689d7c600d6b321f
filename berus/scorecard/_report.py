"""The report on some runs, and the forms that it can take."""

import io
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from berus._files import PathLike
from berus.scorecard._groups import group_runs
from berus.scorecard._runs import Run, load_runs

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderableType


def report(*dirs: PathLike) -> "Report":
    """Scores the bsuite results in `dirs`, each a run's folder or a folder of runs."""
    return Report(load_runs(dirs))


class Report:
    """bsuite scores of one or more runs. Make one with `berus.report`; print it for a table."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs
        self._groups = group_runs(runs)

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """The scores and coverage of each run, by its folder: what `--json` prints."""
        return {run.name: run.to_dict() for run in self._runs}

    def __rich_console__(
        self, console: "Console", options: "ConsoleOptions"
    ) -> Iterator["RenderableType"]:
        from berus.scorecard._terminal import render

        return render(self._groups, options.max_width)

    def __repr__(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        Console(file=text, width=100, force_jupyter=False, color_system=None).print(self)
        return text.getvalue().rstrip()
