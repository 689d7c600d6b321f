"""bsuite's CSV files, as its logger writes them and as a spreadsheet saves them again."""

import csv
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from berus.errors import UsageError
from berus.files import PathLike
from berus.scorecard.catalogue import ALL_IDS, experiment_of
from berus.scorecard.scoring import RULES, History

MAX_FILE_BYTES = 16 * 2**20
_PREFIX = "bsuite_id_-_"
_NEVER_FALL = {"episode", "total_regret", "total_bad_episodes", "total_perfect", "best_episode"}
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20


def results_path(folder: PathLike, bsuite_id: str) -> Path:
    """Where bsuite keeps the results of an id: `folder/bsuite_id_-_catch-0.csv`."""
    return Path(folder) / f"{_PREFIX}{bsuite_id.replace('/', '-')}.csv"


_ID_BY_NAME = {results_path("", bsuite_id).name: bsuite_id for bsuite_id in ALL_IDS}


def is_results_name(name: str) -> bool:
    return name.lower().startswith(_PREFIX) and name.lower().endswith(".csv")


def read_folder(folder: Path) -> dict[str, History]:
    """The history of every id that has logged at least one episode in `folder`."""
    histories = {}
    for name in sorted(filter(is_results_name, os.listdir(folder))):
        if name.lower() not in _ID_BY_NAME:
            raise UsageError(
                f"{folder / name} is named like a results file, but after no bsuite id. "
                "Give it its own name back, or move it out of the folder."
            )
        bsuite_id = _ID_BY_NAME[name.lower()]
        history = read_history(folder / name, bsuite_id)
        if len(history["episode"]):
            histories[bsuite_id] = history
    return histories


def read_history(path: Path, bsuite_id: str) -> History:
    """The columns that the id's score needs, up to the prescribed number of episodes."""
    experiment = experiment_of(bsuite_id)
    columns = ("episode", *RULES[experiment.task].columns)
    # Logged by step, a file has several rows for an episode; the last one stands.
    rows = {row[0]: row for row in _rows(path, columns) if 0 < row[0] <= experiment.episodes}
    table = np.array(list(rows.values()), dtype=np.float64).reshape(-1, len(columns))
    return dict(zip(columns, table.T, strict=True))


def _rows(path: Path, columns: Sequence[str]) -> Iterator[list[float]]:
    lines = _lines(path)
    if not any(line.strip() for line in lines):
        return
    start, delimiter, header = _find_header(path, lines)
    for column in columns:
        if header.count(column) != 1:
            problem = "more than one" if column in header else "no"
            raise UsageError(f"{path}, line {start}: the header has {problem} {column!r} column.")
    positions = [header.index(column) for column in columns]
    decimal = "," if delimiter != "," and any("," in line for line in lines[start:]) else "."
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    previous = [-math.inf] * len(columns)
    try:
        for cells in reader:
            if not "".join(cells).strip():
                continue
            if len(cells) < len(header) or "".join(cells[len(header) :]).strip():
                raise ValueError(f"it has {len(cells)} cells, but the header has {len(header)}")
            row = [_number(cells[i], header[i], decimal) for i in positions]
            _check_order(columns, previous, row)
            previous = row
            yield row
    except (ValueError, csv.Error) as error:
        raise UsageError(f"{path}, line {start + reader.line_num}: {error}.") from None


def _lines(path: Path) -> list[str]:
    if not path.is_file():
        raise UsageError(f"{path} is not a file.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB for one id.")
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), errors="replace").splitlines()


def _find_header(path: Path, lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """The header's line number, its delimiter, and its names in bsuite's spelling."""
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], start=1):
        for delimiter in _DELIMITERS:
            cells = line.rstrip(f"{delimiter} ").split(delimiter)
            names = ["_".join(re.findall(r"[^\W_]+", cell.lower())) for cell in cells]
            if "episode" in names:
                return number, delimiter, names
    raise UsageError(f"{path}, line 1: expected a CSV header with an 'episode' column.")


def _number(cell: str, column: str, decimal: str) -> float:
    if ("." if decimal == "," else ",") in cell:
        raise ValueError(
            f"{column} is {cell[:40]!r}, but this file's decimal mark is {decimal!r}. "
            "Save it without thousands separators"
        )
    try:
        value = float(cell.replace(decimal, ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{column} is {cell[:40]!r}, which is not a finite number")
    if column == "episode" and (value < 0 or not value.is_integer()):
        raise ValueError(f"episode is {cell[:40]!r}, which is not a count of episodes")
    return value


def _check_order(columns: Sequence[str], previous: list[float], row: list[float]) -> None:
    """Catches sorted rows, a cut-off last line, and thousands separators read as decimals."""
    for column, before, now in zip(columns, previous, row, strict=True):
        if now < before and column in _NEVER_FALL:
            raise ValueError(
                f"{column} falls from {before:g} to {now:g}, but it can only rise. "
                "The rows must be whole, in the order of their episodes, "
                "and without thousands separators"
            )
