"""Fixtures that several areas share."""

import gc
import gzip
import signal
import struct

import numpy as np
import pytest


def pytest_collection_finish():
    """Spares each later garbage collection the half a million objects that the imports made."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path_factory):
    """No test reaches the network or the user's cache for MNIST."""
    nowhere = tmp_path_factory.getbasetemp() / "nowhere"
    monkeypatch.setenv("BERUS_MNIST_URL", (nowhere / "mirror").as_uri())
    monkeypatch.setenv("BERUS_CACHE_DIR", str(nowhere / "cache"))


@pytest.fixture(autouse=True)
def _interruptible():
    """A shell starts a background job with Ctrl-C ignored, and its children would inherit that."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture
def mnist_dir(tmp_path):
    """Twenty images in MNIST's format. Every pixel of an image of the digit d is 25 d."""
    folder = tmp_path / "mnist"
    folder.mkdir()
    labels = np.arange(20, dtype=np.uint8) % 10
    images = np.repeat(25 * labels, 28 * 28)
    for name, header, array in [
        ("train-images-idx3-ubyte.gz", (0x803, 20, 28, 28), images),
        ("train-labels-idx1-ubyte.gz", (0x801, 20), labels),
    ]:
        content = struct.pack(f">{len(header)}I", *header) + array.tobytes()
        (folder / name).write_bytes(gzip.compress(content))
    return folder
