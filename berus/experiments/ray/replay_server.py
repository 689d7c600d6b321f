"""The process that holds a distributed run's tables, on either back end, and the ways to it."""

import functools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ray

from berus.errors import UsageError
from berus.experiments.ray import session
from berus.files import atomic_write, writing
from berus.layout import spec_from_json, spec_to_json
from berus.machine import silence_tensorflow
from berus.replay import Replay, Table, connect, make_replay
from berus.replay.checkpointing import restoring
from berus.replay.parts import parts_in
from berus.replay.reverb.loopback import bypass_proxy, host_of
from berus.replay.served.client import ServedReplay
from berus.replay.served.server import TableServer
from berus.replay.table import settings_of
from berus.scratch import ScratchFolder

_BLOCK_BYTES = 16 * 2**20
_SPARE_THREADS = 4
_NO_TIMEOUT = 1e9
"""Either side may hold the other back for any time. A dead server is noticed all the same."""

Result = Callable[[Any], Any]
"""Waits for a remote call, as `session.result` does."""


class ReplayServer:
    """The Ray actor. Saved tables travel in blocks, since the run's folder may be elsewhere."""

    def __init__(self, backend: str) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self._backend = backend
        self._folder = ScratchFolder()
        self._saved: Path | None = None
        self._origin = self._folder.path
        self._replay: Any = None
        if backend == "reverb":
            silence_tensorflow()
            import reverb  # noqa: F401

    def restore_from(self, path: Path) -> bool:
        """Names the file that `start` restores. Returns whether that has to be sent here first."""
        is_here = path.is_file()
        self._saved, self._origin = path if is_here else self._folder.path / path.name, path.parent
        return not is_here

    def append_block(self, name: str, block: bytes) -> None:
        with writing(path := self._folder.path / name), path.open("ab") as file:
            file.write(block)

    def start(self, described: Sequence[Any], remote: bool, **options: Any) -> str | None:
        """Returns the address of a Reverb server, which other hosts can reach only if `remote`."""
        tables = [Table(**x, signature=spec and spec_from_json(spec)) for x, spec in described]
        saved, self._saved, self._first_table = self._saved, None, tables[0].name
        try:
            with restoring(saved):
                if self._backend == "embedded":
                    self._replay = TableServer(tables, restore=saved, **options)
                    return None
                self._replay = make_replay(
                    tables, "reverb", restore=saved, allow_remote=remote, **options
                )
        except UsageError as error:
            message = str(error).replace(str(self._folder.path), str(self._origin))
            raise UsageError(message) from None
        finally:
            self.remove_files()
        if not remote:
            return str(self._replay.server_address)
        port = self._replay.server_address.rpartition(":")[2]
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def call(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the `TableServer`."""
        return getattr(self._replay, method)(*arguments)

    def status(self) -> dict[str, int]:
        limiter = self._replay.limiter(self._first_table)
        return {"inserts": limiter.inserts, "samples": limiter.samples}

    def save(self, name: str, kept: Collection[str]) -> tuple[list[str], dict[str, int]]:
        """Returns what `Replay.save_in_parts` does, and the size of each file that it wrote."""
        self.remove_files()
        parts = self._replay.save_in_parts(self._folder.path / name, kept)
        return parts, {path.name: path.stat().st_size for path in self._files()}

    def read_block(self, name: str, start: int) -> bytes:
        with (self._folder.path / name).open("rb") as file:
            file.seek(start)
            return file.read(_BLOCK_BYTES)

    def remove_files(self) -> None:
        for path in self._files():
            path.unlink()

    def close(self) -> None:
        self._folder.cleanup()
        if self._replay is not None:
            self._replay.close()

    def _files(self) -> list[Path]:
        return list(self._folder.path.iterdir())


class ReplayAddress(NamedTuple):
    """How any process of the cluster reaches the tables."""

    server: Any
    reverb: str | None
    """The address of the server's own port, if it runs Reverb."""
    sender: str = ""
    """See `ServedReplay`."""

    def connect(self, tables: Sequence[Table], timeout: float = _NO_TIMEOUT) -> Replay:
        if self.reverb is None:
            return ServedReplay(tables, self._call, timeout, self.sender)
        bypass_proxy(host_of(self.reverb))
        return connect(self.reverb, timeout=timeout)

    def forget_sender(self) -> None:
        """Call it once the process that connected with this address has died."""
        if self.reverb is None:
            self._call("forget", self.sender)

    def _call(self, *arguments: Any) -> Callable[[], Any]:
        return functools.partial(session.result, self.server.call.remote(*arguments))


def spawn_server(backend: str, callers: int) -> Any:
    """Each caller of the embedded table may wait in it, and so gets a thread."""
    threads = callers + _SPARE_THREADS if backend == "embedded" else 1
    return session.spawn(ReplayServer, backend, num_cpus=0, max_concurrency=threads)


def start_server(
    server: Any, tables: Sequence[Table], remote: bool = False, **options: Any
) -> ReplayAddress:
    """`options` are those of `make_replay`. The signatures' classes stay in this process."""
    described = [(settings_of(t), t.signature and spec_to_json(t.signature)) for t in tables]
    return ReplayAddress(server, session.result(server.start.remote(described, remote, **options)))


def upload(server: Any, path: Path, result: Result = session.result) -> None:
    """Has the server start from the saved tables in `path`."""
    path = path.resolve(strict=True)
    if result(server.restore_from.remote(path)):
        for name in (path.name, *parts_in(path.parent)):
            with path.with_name(name).open("rb") as file:
                for _ in range(os.fstat(file.fileno()).st_size // _BLOCK_BYTES + 1):
                    result(server.append_block.remote(name, file.read(_BLOCK_BYTES)))


def download(
    server: Any, path: Path, kept: Collection[str], result: Result = session.result
) -> list[str]:
    """Does what `Replay.save_in_parts` does, for the server's tables."""
    sizes: Mapping[str, int]
    parts, sizes = result(server.save.remote(path.name, kept))
    for name, size in sizes.items():
        with atomic_write(path.with_name(name)) as file:
            for start in range(0, size, _BLOCK_BYTES):
                file.write(result(server.read_block.remote(name, start)))
    result(server.remove_files.remote())
    return list(parts)
