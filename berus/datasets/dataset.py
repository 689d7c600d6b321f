"""Episodes in memory, with one array for each field."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tree

from berus.adders import Episode
from berus.adders.recording import episodes_of
from berus.errors import UsageError, unknown
from berus.layout import named_leaves, unpacker
from berus.specs import EnvironmentSpec
from berus.types import Step

_KEYS = ("observations", "actions", "rewards", "terminations")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Whole episodes. Iterating gives each as an `Episode`, whose `feed` puts it in an adder."""

    rows: Step
    """Each leaf has a row for each step, and one more for each episode's final observation."""
    lengths: Sequence[int]
    """The rows of each episode."""
    name: str = "the dataset"
    spec: EnvironmentSpec | None = None
    """That of the environment, if it is known."""
    normalizers: Sequence[Mapping[str, Any]] = ()
    """The state of each observation normaliser that the observations have passed through."""

    @classmethod
    def from_arrays(
        cls, episodes: Iterable[Mapping[str, Any]], name: str = "the dataset"
    ) -> "Dataset":
        """From a dict for each episode of T steps, with Minari's keys.

        "observations" has T + 1 rows. "actions", "rewards" and "terminations" have T. The first two
        may be dicts or tuples of arrays. An episode that does not terminate counts as truncated.
        """
        columns: dict[str, Any] = {}
        lengths, total = list[int](), 0
        for number, episode in enumerate([episodes] if isinstance(episodes, Mapping) else episodes):
            for key in set(_KEYS) - episode.keys():
                raise UsageError(f"Episode {number} of {name} has no {key!r}.")
            for key in episode.keys() - {*_KEYS, "truncations", "infos"}:
                raise unknown("key of an episode", key, _KEYS)
            if np.any(episode.get("truncations", ())[:-1]):
                raise UsageError(
                    f"Episode {number} of {name} goes on after a truncation. Split it."
                )
            steps = len(episode["rewards"])
            discount = 1 - np.asarray(episode["terminations"], np.float32)
            observation, action = (_arrays(episode[key]) for key in _KEYS[:2])
            reward, is_first = np.asarray(episode["rewards"], float), np.arange(steps + 1) == 0
            rows = Step(observation, action, reward, discount, is_first)
            leaves = dict(named_leaves(rows))
            if not columns:
                unpack = unpacker(rows)
                columns = {at: np.zeros((0, *x.shape[1:]), x.dtype) for at, x in leaves.items()}
            for path in sorted(leaves.keys() ^ columns.keys()):
                raise UsageError(f"Only one of episodes 0 and {number} of {name} has {path[1:]}.")
            for path, leaf in leaves.items():
                count = steps + path.startswith((".observation", ".start_of_episode"))
                if leaf.shape != (shape := (count, *columns[path].shape[1:])):
                    raise UsageError(
                        f"In episode {number} of {name}, {path[1:]} has shape {leaf.shape}; "
                        f"expected {shape}, since there are {steps} rewards."
                    )
                column = columns[path].astype(np.result_type(columns[path], leaf), copy=False)
                column.resize((total + steps + bool(steps), *shape[1:]), refcheck=False)
                column[total : total + count], columns[path] = leaf[: len(column) - total], column
            total += steps + bool(steps)
            lengths += [steps + 1] * bool(steps)
        if not lengths:
            raise UsageError(f"There are no steps in {name}.")
        return cls(unpack(list(columns.values())), lengths, name)

    def __len__(self) -> int:
        """The number of episodes."""
        return len(self.lengths)

    def __iter__(self) -> Iterator[Episode]:
        return episodes_of(self.rows, self.lengths)

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self):,} episodes, {self.steps:,} steps>"

    @property
    def steps(self) -> int:
        return sum(self.lengths) - len(self)

    @property
    def final_rows(self) -> Any:
        """The index of each episode's final observation. The rest of such a row is padding."""
        return np.cumsum(self.lengths) - 1

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the content, by which a run knows that its data is unchanged."""
        digest = hashlib.blake2b(np.array(self.lengths, np.int64).data, digest_size=8)
        for leaf in tree.flatten(self.rows[:4]):
            digest.update(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()


def _arrays(field: Any) -> Any:
    """A list stands for an array here, and a dict or a tuple for a nest."""
    if isinstance(field, Mapping):
        return {key: _arrays(part) for key, part in field.items()}
    return tuple(map(_arrays, field)) if isinstance(field, tuple) else np.asarray(field)
