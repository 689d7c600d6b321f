"""Episodes in a file, to feed to any adder later."""

import itertools
import sys
from pathlib import Path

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


class EpisodeRecorder(EpisodeAdder):
    """An adder that keeps finished episodes in memory, and writes them to `path` on `close`."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path).expanduser().absolute()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._episodes = ItemList()
        super().__init__(self._episodes, sys.maxsize)

    def close(self) -> None:
        if not self._episodes:
            return
        rows = tree.map_structure(lambda *parts: np.concatenate(parts), *self._episodes)
        content = {
            "row": spec_to_json(tree.map_structure(ArraySpec.unstacked, array_specs(rows))),
            "lengths": [len(episode.start_of_episode) for episode in self._episodes],
        }
        _FORMAT.write_archive(self._path, content, numbered(tree.flatten(rows)))


def load_episodes(path: PathLike) -> list[Episode]:
    """The episodes that an `EpisodeRecorder` wrote. `episode.feed(adder)` puts one in a table."""
    try:
        content, arrays = _FORMAT.read_archive(Path(path).expanduser())
    except ValueError as error:
        raise UsageError(str(error)) from None
    rows = map(unpacker(spec_from_json(content["row"])), zip(*arrays.values(), strict=True))
    return [_episode([next(rows) for _ in range(length)]) for length in content["lengths"]]


def _episode(rows: list[Step]) -> Episode:
    steps = []
    for row, following in itertools.pairwise(rows):
        kind = dm_env.StepType.LAST if following is rows[-1] else dm_env.StepType.MID
        timestep = dm_env.TimeStep(kind, row.reward, row.discount, following.observation)
        steps.append(EpisodeStep(row.action, timestep, row.extras))
    return Episode(dm_env.restart(rows[0].observation), steps)
