"""Files that are written whole or not at all, and that say which format they hold."""

import contextlib
import functools
import json
import math
import os
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

PathLike = str | os.PathLike[str]

_DOCUMENT = "document.json"
_PIECE_BYTES = 2**20


class NewerFormat(ValueError):
    """A file from a later release."""


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Adds `path` to any OSError in the block that names no file, such as that for a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.filename is not None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def drafts_of(pattern: str) -> str:
    """The pattern of the temporary files that a killed `atomic_write` leaves beside such a file."""
    folder, slash, name = pattern.rpartition("/")
    return f"{folder}{slash}.{name}.{'[0-9a-f]' * 8}.tmp"


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """Opens a file that replaces `path` once the block has ended without an error."""
    target = Path(path)
    draft = target.parent / f".{target.name[:48]}.{uuid.uuid4().hex[:8]}.tmp"
    try:
        with writing(target), draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename != str(draft):
            raise
        raise OSError(error.errno, error.strerror, str(target)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


class Selected(NamedTuple):
    """Stands for `array[rows]` in an archive, which writes it without making that copy."""

    array: Any
    rows: Any
    """Indices along the first axis."""
    versions: Any = None
    """If known, a number for each row of `array` that changes whenever the row does."""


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
        if type(version) is not int or version < 1:
            raise ValueError(f"{source} is damaged: it has no valid format version.")
        if version > self.version:
            raise NewerFormat(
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
        named = dict(_by_path(arrays))
        with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
            # No checksum covers a zip's own listing, so the document has one too.
            archive.writestr(
                zipfile.ZipInfo(_DOCUMENT), self.dumps({**content, "arrays": [*named]})
            )
            for name, array in named.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    _write_array(member, array)

    def read_archive(self, path: PathLike) -> tuple[dict[str, Any], dict[str, Any]]:
        """The document and the arrays, less empty folders. Raises ValueError on a damaged file."""
        arrays: dict[str, Any] = {}
        with Path(path).open("rb") as file:
            with self._reporting_damage(path):
                archive = zipfile.ZipFile(file)
                text = archive.read(_DOCUMENT)
            document = self.loads(text, path)
            with self._reporting_damage(path):
                for name in document.pop("arrays"):
                    *folders, last = name.split("/")
                    folder = functools.reduce(_subfolder, folders, arrays)
                    folder[last] = _read_array(archive, f"{name}.npy")
        return document, arrays

    @contextlib.contextmanager
    def _reporting_damage(self, path: PathLike) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # A flipped bit can surface as almost any exception.
            raise ValueError(f"{path} is damaged or not a {self.name} file: {error}") from None


def numbered(values: Iterable[Any]) -> dict[str, Any]:
    """A list as a dict by position, which an archive can hold. `values()` gives it back."""
    return {str(number): value for number, value in enumerate(values)}


def _write_array(member: IO[bytes], value: Any) -> None:
    import numpy as np

    if not isinstance(value, Selected):
        np.save(member, value, allow_pickle=False)
        return
    array, rows, _ = value
    npy: Any = np.lib.format
    header = npy.header_data_from_array_1_0(array[rows[:0]])
    npy.write_array_header_1_0(member, {**header, "shape": (len(rows), *array.shape[1:])})
    step = max(_PIECE_BYTES // max(array[:1].nbytes, 1), 1)
    for start in range(0, len(rows), step):
        member.write(array[rows[start : start + step]].tobytes())


def _read_array(archive: zipfile.ZipFile, name: str) -> Any:
    """An array that, if it was saved in C order, owns its memory and can grow in place.

    `np.load` believes a damaged header, and then stops short of the member's checksum.
    """
    import numpy as np

    npy: Any = np.lib.format
    with archive.open(name) as member:
        npy.read_magic(member)
        shape, by_column, dtype = npy.read_array_header_1_0(member)
        size = archive.getinfo(name).file_size - member.tell()
        if dtype.hasobject or math.prod(shape) * dtype.itemsize != size:
            raise ValueError(f"the header of {name} does not fit its contents")
        # NumPy asks for huge pages in a new array, and then growing it in place takes a copy.
        array = np.empty(0, dtype)
        array.resize(shape[::-1] if by_column else shape, refcheck=False)
        memory = array.reshape(-1).view(np.uint8)
        for start in range(0, size, _PIECE_BYTES):
            piece = memory[start : start + _PIECE_BYTES]
            piece[:] = np.frombuffer(member.read(len(piece)), np.uint8).reshape(piece.shape)
    return array.T if by_column else array


def _by_path(arrays: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in arrays.items():
        if isinstance(value, Mapping):
            yield from _by_path(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value


def _subfolder(folder: dict[str, Any], name: str) -> Any:
    return folder.setdefault(name, {})
