"""A Reverb server in this process, made from table descriptions."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import reverb

from berus._layout import tensor_specs
from berus._runtime import without_native_logs
from berus.replay._limiter import Limiter
from berus.replay._table import Selection, Table


class Server:
    """It listens on every interface, without authentication: Reverb offers no other way."""

    def __init__(
        self, tables: Sequence[Table], prefilled: Mapping[str, int], checkpoint: Mapping[str, Any]
    ) -> None:
        """`checkpoint` is empty, or holds the files that `checkpoint_files` gave."""
        # Reverb deletes whatever else it finds in its checkpoint folder, so this one is private.
        self._folder = tempfile.TemporaryDirectory(prefix="berus-reverb-")
        saved = Path(self._folder.name, "restored")
        if checkpoint:
            saved.mkdir()
            for name, content in checkpoint.items():
                content.tofile(saved / Path(name).name)
        with without_native_logs():
            self._server = reverb.Server(
                [_reverb_table(table, prefilled[table.name]) for table in tables],
                checkpointer=reverb.checkpointers.DefaultCheckpointer(self._folder.name),
            )
        shutil.rmtree(saved, ignore_errors=True)
        self.address = f"localhost:{self._server.port}"

    @contextlib.contextmanager
    def checkpoint_files(self) -> Iterator[dict[str, Any]]:
        """Reverb's own checkpoint of the tables, as an array of bytes for each file."""
        with without_native_logs():
            folder = Path(self._server.localhost_client().checkpoint())
        try:
            if not (folder / "DONE").exists():
                raise OSError(f"Reverb did not finish its checkpoint in {folder}.")
            yield {
                path.name: np.memmap(path, mode="r") if path.stat().st_size else np.zeros(0, "u1")
                for path in sorted(folder.iterdir())
            }
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def stop(self) -> None:
        with without_native_logs():
            self._server.stop()
        self._folder.cleanup()


def _reverb_table(table: Table, prefilled: int) -> Any:
    limiter, most = Limiter.of(table, prefilled), sys.float_info.max
    return reverb.Table(
        table.name,
        sampler=_selector(table.sampler, table.priority_exponent),
        remover=_selector(table.remover, table.priority_exponent),
        max_size=table.max_size,
        rate_limiter=reverb.rate_limiters.RateLimiter(
            limiter.ratio, limiter.min_size, max(limiter.low, -most), min(limiter.high, most)
        ),
        max_times_sampled=table.max_times_sampled,
        signature=None if table.signature is None else tensor_specs(table.signature),
    )


def _selector(kind: Selection, exponent: float) -> Any:
    selectors = reverb.selectors
    if kind == "prioritized":
        return selectors.Prioritized(exponent)
    return {
        "uniform": selectors.Uniform,
        "fifo": selectors.Fifo,
        "lifo": selectors.Lifo,
        "min_priority": selectors.MinHeap,
        "max_priority": selectors.MaxHeap,
    }[kind]()
