"""MNIST's training set: found, downloaded, checked and read."""

import functools
import gzip
import hashlib
import http.client
import io
import math
import os
import struct
import time
import urllib.request
import warnings
import zlib
from pathlib import Path
from typing import Any, Literal

import numpy as np
import platformdirs
from numpy.typing import NDArray

from berus.errors import UsageError
from berus.files import atomic_write

IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
SHA256 = {
    IMAGES: "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    LABELS: "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
}
"""Of the unzipped files, because mirrors compress them differently."""

DEFAULT_URL = "https://storage.googleapis.com/cvdf-datasets/mnist/"
MAX_BYTES = 64 * 2**20
SILENCE_SECONDS = 15
DOWNLOAD_SECONDS = 300

Pixels = Literal["signed", "unsigned"]
"""bsuite's loader gives signed bytes. The agents of its paper very probably saw unsigned ones."""

TrainingSet = tuple[NDArray[Any], NDArray[np.uint8]]


class DownloadError(OSError):
    """MNIST is not in the cache and cannot be fetched."""


def check(folder: Path) -> None:
    """Raises UsageError unless `folder` can be read, and warns if it holds other data."""
    files = {name: _find(folder, name) for name in SHA256}
    contents = {name: _content(path) for name, path in files.items()}
    _parse(files, contents)
    if not all(_is_published(name, content) for name, content in contents.items()):
        warnings.warn(
            f"The files in {folder} are not the published MNIST training set, so the mnist "
            "scores cannot be compared with anyone else's.",
            stacklevel=2,
        )


def read(folder: Path, pixels: Pixels = "signed") -> TrainingSet:
    """Images and labels. The last set read is kept, since 60 ids use it."""
    paths = (_find(folder, name).absolute() for name in SHA256)
    images, labels = _read(*((path, path.stat().st_mtime_ns) for path in paths))
    return images.view(np.int8 if pixels == "signed" else np.uint8), labels


def files_in(folder: Path) -> dict[str, bytes]:
    """The files as they are, for a machine that does not see `folder`."""
    return {path.name: path.read_bytes() for path in (_find(folder, name) for name in SHA256)}


def download() -> Path:
    """The cache folder, after fetching whatever is missing or damaged in it."""
    cache = os.environ.get("BERUS_CACHE_DIR") or platformdirs.user_cache_dir("berus")
    folder = Path(cache) / "mnist"
    mirror = (os.environ.get("BERUS_MNIST_URL") or DEFAULT_URL).rstrip("/")
    for name in SHA256:
        path, url = folder / f"{name}.gz", f"{mirror}/{name}.gz"
        if _is_cached(name, path):
            continue
        try:
            zipped = _fetch(url)
            if not _is_published(name, _unzip(zipped)):
                raise ValueError("its checksum is wrong")
            folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(zipped)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise DownloadError(
                f"Could not download {url}: {error}. Put {IMAGES}.gz and {LABELS}.gz in a folder "
                "and name it with --mnist-dir, or set BERUS_MNIST_URL to a mirror."
            ) from None
    return folder


def _fetch(url: str) -> bytes:
    deadline = time.monotonic() + DOWNLOAD_SECONDS
    received = bytearray()
    with urllib.request.urlopen(url, timeout=SILENCE_SECONDS) as response:
        while len(received) <= MAX_BYTES and (chunk := response.read1(2**16)):
            received += chunk
            if time.monotonic() > deadline:
                raise TimeoutError(f"it took over {DOWNLOAD_SECONDS} s")
    return bytes(received)


def _is_cached(name: str, path: Path) -> bool:
    try:
        return _is_published(name, _content(path))
    except UsageError:
        return False


def _is_published(name: str, content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == SHA256[name]


def _find(folder: Path, name: str) -> Path:
    for spelling in (f"{name}.gz", name, name.replace("-idx", ".idx")):
        if (folder / spelling).is_file():
            return folder / spelling
    raise UsageError(
        f"There is no {name}.gz in {folder}. Name a folder that holds MNIST's {IMAGES} and "
        f"{LABELS}, zipped or not."
    )


@functools.lru_cache(maxsize=1)
def _read(images: tuple[Path, int], labels: tuple[Path, int]) -> TrainingSet:
    files = {IMAGES: images[0], LABELS: labels[0]}
    return _parse(files, {name: _content(path) for name, path in files.items()})


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return _unzip(file.read(MAX_BYTES + 1))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Fetch the file again.") from None


def _unzip(content: bytes) -> bytes:
    # Browsers unzip a download and keep its name, so the content decides.
    if content.startswith(b"\x1f\x8b"):
        try:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
        except (EOFError, zlib.error) as error:
            raise ValueError(str(error)) from None
    if len(content) > MAX_BYTES:
        raise ValueError(f"it holds over {MAX_BYTES >> 20} MiB, more than MNIST does")
    return content


def _parse(files: dict[str, Path], contents: dict[str, bytes]) -> TrainingSet:
    images = _idx_array(files[IMAGES], contents[IMAGES], rank=3)
    labels = _idx_array(files[LABELS], contents[LABELS], rank=1)
    if len(images) != len(labels):
        raise UsageError(
            f"{files[IMAGES]} has {len(images)} images, but {files[LABELS]} has {len(labels)} "
            "labels. They must come from one set."
        )
    return images, labels


def _idx_array(path: Path, content: bytes, rank: int) -> NDArray[Any]:
    header = struct.Struct(f">{1 + rank}I")
    if len(content) > header.size:
        magic, *shape = header.unpack_from(content)
        if magic == 0x800 + rank and math.prod(shape) == len(content) - header.size:
            return np.frombuffer(content, np.uint8, offset=header.size).reshape(shape)
    raise UsageError(f"{path} is cut short or is not an MNIST file. Fetch it again.")
