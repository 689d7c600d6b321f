"""A Reverb server in this process, made from table descriptions."""

import contextlib
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import reverb

from berus.layout import tensor_specs
from berus.machine import without_native_logs
from berus.replay.limiter import Limiter
from berus.replay.reverb.loopback import private_port
from berus.replay.reverb.packing import Packing
from berus.replay.table import Selection, Table
from berus.scratch import ScratchFolder


class Server:
    """It has no authentication, so without `allow_remote` it answers only this machine."""

    def __init__(
        self,
        tables: Sequence[Table],
        prefilled: Mapping[str, int],
        packings: Mapping[str, Packing],
        checkpoint: Mapping[str, Any],
        allow_remote: bool,
        port: int | None = None,
    ) -> None:
        """`checkpoint` is empty, or holds the files that `checkpoint_files` gave."""
        # Reverb deletes whatever else it finds in its checkpoint folder, so this one is private.
        self._folder = ScratchFolder()
        saved = self._folder.path / "restored"
        if checkpoint:
            saved.mkdir()
            for name, content in checkpoint.items():
                content.tofile(saved / Path(name).name)
        reserved = contextlib.nullcontext(port) if allow_remote else private_port(port or 0)
        with contextlib.ExitStack() as on_error, without_native_logs():
            with reserved as port:
                self._server = reverb.Server(
                    [_reverb_table(x, prefilled[x.name], packings.get(x.name)) for x in tables],
                    port,
                    reverb.checkpointers.DefaultCheckpointer(str(self._folder.path)),
                )
                on_error.callback(self.stop)
            on_error.pop_all()
        shutil.rmtree(saved, ignore_errors=True)
        self.port: int = self._server.port

    @contextlib.contextmanager
    def checkpoint_files(self) -> Iterator[dict[str, Any]]:
        """Reverb's own checkpoint of the tables, as an array of bytes for each file."""
        try:
            with without_native_logs():
                folder = Path(self._server.localhost_client().checkpoint())
        except RuntimeError as error:
            raise OSError(f"Reverb cannot write to {self._folder.path}: {error}") from None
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


def _reverb_table(table: Table, prefilled: int, packing: Packing | None) -> Any:
    limiter, most = Limiter.of(table, prefilled), sys.float_info.max
    signature = None if table.signature is None else tensor_specs(table.signature)
    return reverb.Table(
        table.name,
        sampler=_selector(table.sampler, table.priority_exponent),
        remover=_selector(table.remover, table.priority_exponent),
        max_size=table.max_size,
        rate_limiter=reverb.rate_limiters.RateLimiter(
            limiter.ratio, limiter.min_size, max(limiter.low, -most), min(limiter.high, most)
        ),
        max_times_sampled=table.max_times_sampled,
        signature=packing.signature if packing else signature,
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
