"""Keeps two runs out of one folder. The system frees these locks when their process dies."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from berus.errors import UsageError

_PATIENCE_SECONDS = 60


class FolderLock:
    """A claim on a folder, or on part `part` of `parts` that are worked on side by side."""

    def __init__(self, folder: Path, part: int = 0, parts: int = 1) -> None:
        self._folder = folder
        self._locks = folder / ".locks"
        self._split = f"-of-{parts}.lock"
        self._claim = filelock.FileLock(self._locks / f"{part}{self._split}", timeout=0)

    def __enter__(self) -> "FolderLock":
        try:
            self._locks.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot use {self._folder} as a folder: {error.strerror}.") from None
        with self.exclusive():
            if any(not name.endswith(self._split) for name in self.others()):
                raise self._in_use()
            try:
                self._claim.acquire()
            except filelock.Timeout:
                raise self._in_use() from None
        return self

    def __exit__(self, *_: object) -> None:
        self._claim.release()

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Makes the other parts wait, for a brief change to what all of them share."""
        try:
            held = filelock.FileLock(self._locks / "gate.lock").acquire(_PATIENCE_SECONDS)
        except filelock.Timeout:
            raise self._in_use() from None
        with held:
            yield

    def others(self) -> list[str]:
        """The other claims that are held. Ask only within `exclusive`."""
        own = Path(self._claim.lock_file).name
        return [p.name for p in self._locks.glob("*-of-*.lock") if p.name != own and _is_held(p)]

    def _in_use(self) -> UsageError:
        return UsageError(
            f"{self._folder} is in use by another run. Wait for it to end, or choose another --out."
        )


def _is_held(path: Path) -> bool:
    try:
        with filelock.FileLock(path, timeout=0):
            return False
    except filelock.Timeout:
        return True
