"""Episodes in a file, to feed to any adder later."""

import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import dm_env
import numpy as np
import tree

from berus.adders.item_list import ItemList
from berus.adders.sequence import EpisodeAdder
from berus.adders.wrappers import Episode, EpisodeStep
from berus.errors import UsageError
from berus.files import Format, PathLike, numbered
from berus.layout import ArraySpec, array_specs, spec_from_json, spec_to_json, unpacker
from berus.types import Step

_FORMAT = Format("berus-episodes", 1)

Normalizers = Sequence[Mapping[str, Any]]
"""The state of each observation normaliser that the observations have passed through."""


class EpisodeCollector(EpisodeAdder):
    """An adder that keeps finished episodes in memory."""

    def __init__(self) -> None:
        self._episodes = ItemList()
        super().__init__(self._episodes, sys.maxsize)

    def rows(self) -> tuple[Step, list[int]]:
        """The rows of all the episodes in one nest of arrays, and how many each has."""
        rows = tree.map_structure(lambda *parts: np.concatenate(parts), *self._episodes)
        return rows, [len(episode.start_of_episode) for episode in self._episodes]


class EpisodeRecorder(EpisodeCollector):
    """An adder that keeps finished episodes in memory, and writes them to `path` on `close`."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path).expanduser().absolute()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        super().__init__()

    def close(self) -> None:
        if self._episodes:
            write_recording(self._path, *self.rows())


def load_episodes(path: PathLike) -> list[Episode]:
    """The episodes that an `EpisodeRecorder` wrote. `episode.feed(adder)` puts one in a table."""
    return list(episodes_of(*read_recording(path)[:2]))


def write_recording(
    path: PathLike, rows: Step, lengths: Sequence[int], normalizers: Normalizers = ()
) -> None:
    file = Path(path).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    content: dict[str, Any] = {
        "row": spec_to_json(tree.map_structure(ArraySpec.unstacked, array_specs(rows))),
        "lengths": list(lengths),
    }
    if normalizers:
        content["normalizers"] = [{k: x.tolist() for k, x in own.items()} for own in normalizers]
    _FORMAT.write_archive(file, content, numbered(tree.flatten(rows)))


def read_recording(path: PathLike) -> tuple[Step, list[int], Normalizers]:
    try:
        content, arrays = _FORMAT.read_archive(Path(path).expanduser())
    except ValueError as error:
        raise UsageError(str(error)) from None
    rows = unpacker(spec_from_json(content["row"]))(list(arrays.values()))
    states = [{k: np.array(x) for k, x in own.items()} for own in content.get("normalizers", ())]
    return rows, content["lengths"], states


def episodes_of(rows: Step, lengths: Sequence[int]) -> Iterator[Episode]:
    """Episodes that read the arrays only when a step is asked for, and so take no memory."""
    fields = [(unpacker(x), tree.flatten(x)) for x in (*rows[:4], rows.extras)]
    for start, end in itertools.pairwise(itertools.accumulate(lengths, initial=0)):
        unpack, leaves = fields[0]
        first = dm_env.restart(unpack([leaf[start] for leaf in leaves]))
        yield Episode(first, _Steps(fields, start, end - 1))


class _Steps(Sequence[EpisodeStep]):
    def __init__(self, fields: Sequence[Any], start: int, end: int) -> None:
        self._fields, self._start, self._end = fields, start, end

    def __len__(self) -> int:
        return self._end - self._start

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self._start, self._end)[index]
        steps = [next(self._between(i, i + 1)) for i in np.atleast_1d(chosen).tolist()]
        return steps if isinstance(index, slice) else steps[0]

    def __iter__(self) -> Iterator[EpisodeStep]:
        return self._between(self._start, self._end)

    def __add__(self, other: Sequence[EpisodeStep]) -> list[EpisodeStep]:
        return [*self, *other]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def _between(self, start: int, end: int) -> Iterator[EpisodeStep]:
        def values(position: int, shift: int = 0) -> Iterator[Any]:
            unpack, leaves = self._fields[position]
            columns = [leaf[start + shift : end + shift] for leaf in leaves]
            return map(unpack, zip(*columns, strict=True) if leaves else itertools.repeat(()))

        middle = itertools.repeat(dm_env.StepType.MID, self._end - 1 - start)
        kinds = itertools.chain(middle, [dm_env.StepType.LAST])
        timesteps = map(dm_env.TimeStep, kinds, values(2), values(3), values(0, shift=1))
        return map(EpisodeStep, values(1), timesteps, values(4))
