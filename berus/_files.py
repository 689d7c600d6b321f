"""Files that are written whole or not at all, and that say which format they hold."""

import contextlib
import functools
import json
import os
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

PathLike = str | os.PathLike[str]

_DOCUMENT = "document.json"


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """Opens a file that replaces `path` once the block has ended without an error."""
    target = Path(path)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


class Format(NamedTuple):
    """A kind of JSON document, and the version of it that this release writes."""

    name: str
    version: int

    def dumps(self, content: Mapping[str, Any]) -> bytes:
        document = {"format": self.name, "version": self.version, **content}
        return json.dumps(document, indent=2).encode() + b"\n"

    def loads(self, text: bytes, source: PathLike) -> dict[str, Any]:
        """The document without its header. Raises ValueError, naming `source`, if it is not one."""
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{source} is damaged: {error}") from None
        if not isinstance(document, dict) or document.pop("format", None) != self.name:
            raise ValueError(f"{source} is not a {self.name} file.")
        version = document.pop("version", None)
        if not isinstance(version, int) or version > self.version:
            raise ValueError(
                f"{source} has format version {version}; this berus reads up to {self.version}. "
                "Upgrade berus to open it."
            )
        return document

    def write(self, path: PathLike, content: Mapping[str, Any]) -> None:
        with atomic_write(path) as file:
            file.write(self.dumps(content))

    def read(self, path: PathLike) -> dict[str, Any]:
        return self.loads(Path(path).read_bytes(), path)

    def write_archive(
        self, path: PathLike, content: Mapping[str, Any], arrays: Mapping[str, Any]
    ) -> None:
        """Writes a zip file of the document and a `.npy` file per array, which `np.load` reads.

        `arrays` maps names to arrays, or to further such mappings, which become folders.
        """
        import numpy as np

        with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_DOCUMENT), self.dumps(content))
            for name, array in _by_path(arrays):
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)

    def read_archive(self, path: PathLike) -> tuple[dict[str, Any], dict[str, Any]]:
        """The document and the arrays, less empty folders. Raises ValueError on a damaged file."""
        import numpy as np

        arrays: dict[str, Any] = {}
        with Path(path).open("rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    text = archive.read(_DOCUMENT)
                    for name in archive.namelist():
                        if name.endswith(".npy"):
                            *folders, last = name.removesuffix(".npy").split("/")
                            folder = functools.reduce(_subfolder, folders, arrays)
                            with archive.open(name) as member:
                                folder[last] = np.load(member, allow_pickle=False)
            except Exception as error:  # A flipped bit can surface as almost any exception.
                raise ValueError(f"{path} is damaged or not a {self.name} file: {error}") from None
        return self.loads(text, path), arrays


def numbered(values: Iterable[Any]) -> dict[str, Any]:
    """A list in the form that an archive holds. `list(folder.values())` gives it back."""
    return {str(number): value for number, value in enumerate(values)}


def _by_path(arrays: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in arrays.items():
        if isinstance(value, Mapping):
            yield from _by_path(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value


def _subfolder(folder: dict[str, Any], name: str) -> Any:
    return folder.setdefault(name, {})
