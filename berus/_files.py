"""Files that are written whole or not at all, and that say which format they hold."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

PathLike = str | os.PathLike[str]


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
