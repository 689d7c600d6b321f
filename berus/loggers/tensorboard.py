"""Rows as TensorBoard's curves."""

import numbers
import time
from pathlib import Path
from typing import Any

import numpy as np

from berus.config import Natural, checked
from berus.files import PathLike, writing
from berus.loggers.base import Logger, LoggingData, plain_row

MAX_ELEMENTS = 64
"""An array of up to this many numbers becomes a curve for each. A larger one is left out."""


class TensorBoardLogger(Logger):
    """Writes the numbers of each row to a new event file in `DIRECTORY/LABEL`.

    TensorBoard shows each label as a run. TensorFlow is not imported.

    Args:
        directory: what to give to `tensorboard --logdir`.
        label: tells apart the loggers that share a directory.
        steps_key: the value that places a row on the horizontal axis. A row without it comes one
            step after the row before.
        purge_after: for a resumed run, the step of its checkpoint. TensorBoard then hides what an
            earlier logger with this label wrote for later steps.
    """

    def __init__(
        self,
        directory: PathLike,
        label: str = "",
        steps_key: str | None = "steps",
        *,
        purge_after: int | None = None,
    ) -> None:
        from tensorboard.compat.proto import event_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._steps_key = steps_key
        self._step = -1 if purge_after is None else checked("purge_after", purge_after, Natural)
        self._new_event = event_pb2.Event
        folder = Path(directory).expanduser() / label
        folder.mkdir(parents=True, exist_ok=True)
        is_first = not any(folder.glob("*tfevents*"))
        # TensorBoard reads a run's files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self._file = (folder / f"events.out.tfevents.{seconds}.{nanoseconds:09}").open("xb")
        self._records = RecordWriter(self._file)
        self._append(self._new_event(file_version="brain.Event:2"))
        # Each start but the first hides the events from its step on.
        if is_first or purge_after is not None:
            start = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
            self._append(self._new_event(step=self._step + 1, session_log=start))

    def write(self, data: LoggingData) -> None:
        row = plain_row(data)
        self._step = int(row.pop(self._steps_key or "", self._step + 1))
        event = self._new_event(step=self._step)
        for name, value in row.items():
            if isinstance(value, numbers.Real):
                event.summary.value.add(tag=name, simple_value=float(value))
            elif isinstance(value, list):
                array = np.asarray(value)
                if array.dtype.kind in "biuf" and array.size <= MAX_ELEMENTS:
                    for position, element in np.ndenumerate(array):
                        tag = "/".join(map(str, (name, *position)))
                        event.summary.value.add(tag=tag, simple_value=float(element))
        self._append(event)

    def close(self) -> None:
        with writing(self._file.name):
            self._file.close()

    def _append(self, event: Any) -> None:
        event.wall_time = time.time()
        with writing(self._file.name):
            self._records.write(event.SerializeToString())
            self._file.flush()
