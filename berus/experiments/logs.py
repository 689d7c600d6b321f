"""The logs of a training run: CSV files, TensorBoard events and the learning curve."""

import collections
import contextlib
import csv
import io
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from berus.environments import info
from berus.errors import UsageError
from berus.experiments.evaluation import by_agent, total_of
from berus.experiments.watchers import Watchers
from berus.files import atomic_write
from berus.loggers import CSVLogger, Logger, LoggingData, TensorBoardLogger

_LABELS = ("train", "learner", "evaluation")
_CURVE_POINTS = 200


class TrainingLogs(Logger):
    """All the logs of one run. As a `Logger`, it takes the loop's row for each episode."""

    def __init__(
        self, folder: Path, start: int, watchers: Watchers, scored: Sequence[Any] | None = None
    ) -> None:
        """Forgets whatever a killed run logged after its last checkpoint, at step `start`."""
        self._folder, self._watchers, self._scored = folder, watchers, scored
        for label in _LABELS:
            _truncate_after(self._path(label), start)
        self._csv = {label: CSVLogger(folder, label) for label in _LABELS}
        self._tensorboard = TensorBoardLogger(folder / "tensorboard", purge_after=start)
        self._recent = collections.deque(
            (y for _, y in self._points("train", "episode_return")), 100
        )
        self._since_last_event: dict[str, list[float]] = collections.defaultdict(list)
        self._info_keys: set[str] = set()
        lengths = (int(y) for _, y in self._points("train", "episode_length"))
        self.longest_episode = max(lengths, default=0)

    @property
    def recent_return(self) -> float | None:
        """The mean over the last 100 training episodes."""
        return statistics.fmean(self._recent) if self._recent else None

    def write(self, data: LoggingData) -> None:
        total = data["episode_return"]
        if not isinstance(total, float):
            parts = {} if self._scored is None else by_agent("episode_return", [total])
            total = total_of(total, self._scored)
            data = {**data, **parts, "episode_return": total}
        for key in [key for key in data if str(key).startswith(info.PREFIX)]:
            if key in self._info_keys or len(self._info_keys) < info.MAX_KEYS:
                self._info_keys.add(key)
                self._since_last_event[key].append(data[key])
            else:
                data = {name: value for name, value in data.items() if name != key}
        self._csv["train"].write(data)
        self._recent.append(total)
        self.longest_episode = max(self.longest_episode, data["episode_length"])
        self._since_last_event["episode_return"].append(total)
        self._since_last_event["episode_length"].append(data["episode_length"])
        self._watchers.write("train", data, data["steps"])

    def write_progress(self, steps: int, rate: float, metrics: Mapping[str, Any]) -> None:
        """Logs the learner's metrics and the steps per second.

        TensorBoard also gets the means of the episodes since the last call, because an event for
        each episode would slow the run.
        """
        row = {**metrics, "steps_per_second": rate, "steps": steps}
        self._csv["learner"].write(row)
        scalars = {f"learner/{name}": value for name, value in metrics.items()}
        scalars |= {f"train/{name}": np.mean(x) for name, x in self._since_last_event.items()}
        self._since_last_event.clear()
        self._tensorboard.write({**scalars, "train/steps_per_second": rate, "steps": steps})
        self._watchers.write("learner", row, steps)

    def write_evaluation(self, steps: int, name: str, result: Mapping[str, Any]) -> None:
        self._csv["evaluation"].write({**result, "set": name, "steps": steps})
        label = f"evaluation/{name}"
        infos = {f"{label}/{key}": x for key, x in result.items() if key.startswith(info.PREFIX)}
        self._tensorboard.write({label: result["mean_return"], **infos, "steps": steps})
        self._watchers.write(label, result, steps)

    def write_final(self, steps: int, result: Mapping[str, Any]) -> None:
        """The score of the last policy, whose file is the run's result."""
        self._watchers.write("final", {key: x for key, x in result.items() if key != "set"}, steps)

    def plot(self, title: str, steps: int) -> None:
        """Draws the learning curve, with the training episodes averaged in bins."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.subplots()
        sums = np.zeros((_CURVE_POINTS + 1, 3))
        for x, y in self._points("train", "episode_return"):
            sums[min(int(x * _CURVE_POINTS / max(steps, 1)), _CURVE_POINTS)] += x, y, 1
        xs, ys, counts = sums[sums[:, 2] > 0].T
        lines, names = axes.plot(xs / counts, ys / counts, color="0.6"), ["training episodes"]
        curves = collections.defaultdict(list)
        for row in _rows(self._path("evaluation")):
            name = row["set"] + (" (exploring policy)" if row.get("exploring") else "")
            curves[name].append((float(row["steps"]), float(row["mean_return"])))
        for name, points in curves.items():
            lines += axes.plot(*zip(*points, strict=True), marker="o", markersize=4)
            names.append(f"evaluation: {name}")
        texts = [axes.set_title(title), *axes.legend(lines, names, frameon=False).get_texts()]
        for text in texts:
            text.set_parse_math(False)
        axes.set(xlabel="steps", ylabel="mean return")
        axes.grid(alpha=0.3)
        with atomic_write(self._folder / "curve.png") as file:
            figure.savefig(file, format="png", dpi=120)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for logger in (*self._csv.values(), self._tensorboard):
                stack.callback(logger.close)

    def _path(self, label: str) -> Path:
        return self._folder / "logs" / label / "logs.csv"

    def _points(self, label: str, column: str) -> Iterator[tuple[float, float]]:
        return ((float(row["steps"]), float(row[column])) for row in _rows(self._path(label)))


def _rows(path: Path) -> Iterator[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        yield from csv.DictReader(file)


def _truncate_after(path: Path, steps: int) -> None:
    """Keeps the rows up to `steps`. Half a row, as a kill leaves, is later than any checkpoint."""
    if not path.exists():
        return
    with (
        atomic_write(path) as target,
        path.open(newline="", encoding="utf-8-sig") as source,
    ):
        rows = csv.reader(line for line in source if line.endswith("\n"))
        header = next(rows, None)
        if header is None:
            return
        try:
            column = header.index("steps")
            text = io.TextIOWrapper(target, "utf-8", newline="")
            writer = csv.writer(text)
            writer.writerow(header)
            writer.writerows(row for row in rows if any(row) and float(row[column]) <= steps)
        except (ValueError, IndexError):
            raise UsageError(
                f"{path}, line {rows.line_num}, is not as berus wrote it. Move that file away "
                "to resume without it."
            ) from None
        text.detach()
