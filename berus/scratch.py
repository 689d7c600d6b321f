"""Temporary folders that do not outlive a killed process for long."""

import contextlib
import shutil
import tempfile
import uuid
import weakref
from pathlib import Path

import filelock


class ScratchFolder:
    """A private folder. Making one also removes those whose process was killed.

    A lock file beside it says that it is in use. The system frees the lock when a process dies.
    """

    def __init__(self, parent: str | None = None) -> None:
        place = Path(parent or tempfile.gettempdir())
        for path in place.glob(f"berus-{'[0-9a-f]' * 8}.lock"):
            # A folder is made only once its lock is held, so one with a free lock is abandoned.
            with contextlib.suppress(OSError):
                if path.with_suffix("").is_dir():
                    _remove(_held(path))
        self.path = place / f"berus-{uuid.uuid4().hex[:8]}"
        self.cleanup = weakref.finalize(self, _remove, _held(self.path.with_suffix(".lock")))
        self.path.mkdir(mode=0o700)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.cleanup()


def _held(path: Path) -> filelock.BaseFileLock:
    lock = filelock.FileLock(path, timeout=0, thread_local=False)
    lock.acquire()
    return lock


def _remove(lock: filelock.BaseFileLock) -> None:
    path = Path(lock.lock_file)
    shutil.rmtree(path.with_suffix(""), ignore_errors=True)
    lock.release()
    path.unlink(missing_ok=True)
