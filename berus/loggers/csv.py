"""Rows in a CSV file that can be read while it grows."""

import csv
import io
import os
import uuid
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TextIO

from berus.files import PathLike, atomic_write, writing
from berus.loggers.base import Logger, LoggingData, plain_row
from berus.loggers.throttle import Throttle


class CSVLogger(Logger):
    """Appends rows to `DIRECTORY/logs/LABEL/logs.csv`, or to an open text file.

    A row may bring new columns. The logger then rewrites its own file with the wider header; in a
    file that the caller opened, it writes a second header line.

    Args:
        directory_or_file: the folder to log under, or an open file, which the caller closes.
        label: tells apart the loggers that share a folder.
        time_delta: rows that come within this many seconds of the last one written are skipped.
        add_uid: log under a new subfolder of the directory, instead of continuing an earlier log.
        flush_every: the number of rows between flushes.
    """

    def __init__(
        self,
        directory_or_file: PathLike | TextIO = ".",
        label: str = "",
        time_delta: float = 0.0,
        add_uid: bool = False,
        flush_every: int = 1,
    ) -> None:
        if flush_every < 1:
            raise ValueError(f"flush_every is {flush_every}, but it must be at least 1.")
        self._throttle = Throttle(time_delta)
        self._flush_every = flush_every
        self._rows = 0
        self._columns: list[str] = []
        self._path: Path | None = None
        self._file: TextIO
        if isinstance(directory_or_file, str | os.PathLike):
            folder = Path(directory_or_file).expanduser().absolute()
            if add_uid:
                folder /= uuid.uuid4().hex
            self._path = folder / "logs" / label / "logs.csv"
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._open(self._path)
        else:
            self._file = directory_or_file

    @property
    def file_path(self) -> str:
        """Where the rows go."""
        return str(self._path or self._file.name)

    def write(self, data: LoggingData) -> None:
        if not self._throttle.ready():
            return
        row = {inert_cell(name): inert_cell(value) for name, value in plain_row(data).items()}
        if new := sorted(row.keys() - self._columns):
            self._add_columns(new)
        with self._writing():
            self._file.write(_line(row.get(name) for name in self._columns))
            self._rows += 1
            if self._rows % self._flush_every == 0:
                self._file.flush()

    def flush(self) -> None:
        """Hands the rows written so far to the operating system."""
        with self._writing():
            self._file.flush()

    def close(self) -> None:
        if self._path is not None:
            with self._writing():
                self._file.close()
        elif not self._file.closed:
            self.flush()

    def _writing(self) -> AbstractContextManager[None]:
        return writing(self._path or str(getattr(self._file, "name", "the log")))

    def _open(self, path: Path) -> None:
        with writing(path), path.open("a+b") as file:
            if file.tell():
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # A killed writer's half line must not swallow a row.
                    file.write(b"\n")
        with path.open(newline="", encoding="utf-8-sig") as lines:
            self._columns = next(csv.reader(lines), [])
        self._file = path.open("a", newline="", encoding="utf-8")

    def _add_columns(self, new: list[str]) -> None:
        if self._path is None:
            self._columns += new
            self._file.write(_line(self._columns))
            return
        self.close()
        try:
            with (
                atomic_write(self._path) as wider,
                self._path.open(newline="", encoding="utf-8-sig") as lines,
            ):
                rows = csv.reader(lines)
                wider.write(_line(next(rows, []) + new).encode())
                for row in rows:
                    wider.write(_line(row + [""] * len(new)).encode())
        finally:
            self._open(self._path)


def _line(cells: Iterable[Any]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()


def inert_cell(value: Any) -> Any:
    """Marks text that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
