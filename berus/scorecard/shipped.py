"""The results that come with berus. Each is a zip file of the folder that `berus bsuite` wrote."""

import contextlib
import os
import zipfile
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from berus.errors import unknown
from berus.scratch import ScratchFolder

PREFIX = "berus:"


def is_shipped(name: str) -> bool:
    return name.startswith(PREFIX) and not os.path.exists(name)


@contextlib.contextmanager
def unpacked(name: str) -> Iterator[Path]:
    """A temporary folder with the results that `name`, such as "berus:dqn", stands for."""
    files = resources.files(__package__).joinpath("results").iterdir()
    archives = {PREFIX + file.name.removesuffix(".zip"): file for file in files}
    if name not in archives:
        raise unknown("set of shipped results", name, sorted(archives))
    with ScratchFolder() as folder:
        with archives[name].open("rb") as file, zipfile.ZipFile(file) as archive:
            archive.extractall(folder)
        yield folder
