"""Finds a dataset by its name: a file's path, or "minari:" and an id."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from berus.adders.recording import read_recording, write_recording
from berus.datasets import minari
from berus.datasets.dataset import Dataset
from berus.datasets.fit import fitted
from berus.errors import UsageError
from berus.files import PathLike
from berus.specs import EnvironmentSpec

DatasetLike: TypeAlias = Dataset | PathLike

_MINARI = "minari:"


def load(source: DatasetLike, spec: EnvironmentSpec | None = None) -> Dataset:
    """Reads a recording, such as "lessons.npz", or "minari:" and a dataset's id.

    With `spec`, it gets that spec's structure and dtypes, or is refused with the field's name.
    """
    if isinstance(source, Dataset):
        dataset = source
    elif (name := name_of(source)).startswith(_MINARI):
        dataset = minari.read(name.removeprefix(_MINARI), name)
    else:
        try:
            rows, lengths, normalizers = read_recording(name)
        except OSError as error:
            raise UsageError(f"Cannot read {name}: {error.strerror}.") from None
        dataset = Dataset(rows, lengths, name, None, normalizers)
    return dataset if spec is None or spec is dataset.spec else fitted(dataset, spec)


def save(dataset: Dataset, target: PathLike) -> None:
    """Writes a new recording, or a new Minari dataset if `target` is "minari:" and an id."""
    check_new(target)
    if (name := name_of(target)).startswith(_MINARI):
        minari.write(dataset, name.removeprefix(_MINARI))
    else:
        write_recording(name, dataset.rows, dataset.lengths, dataset.normalizers)


def check_new(
    target: PathLike, spec: EnvironmentSpec | None = None, normalizers: Sequence[Any] = ()
) -> None:
    """Raises UsageError unless `save` can take that name, and any data of that spec under it."""
    if (name := name_of(target)).startswith(_MINARI):
        minari.check_new(name.removeprefix(_MINARI))
        if spec is not None:
            minari.check_spec(spec, normalizers)
    elif (file := Path(name).expanduser()).exists():
        raise UsageError(f"{file} already exists. Delete it, or record to another file.")
    else:
        file.parent.mkdir(parents=True, exist_ok=True)


def name_of(source: PathLike) -> str:
    if not isinstance(source, str | os.PathLike):
        raise UsageError(
            f'A dataset is a file, "minari:ID" or a berus.datasets.Dataset, but got {source!r}.'
        )
    return os.fspath(source)
