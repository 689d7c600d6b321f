"""Reads and writes datasets in Minari's local store, through the `minari` package."""

import dataclasses
import inspect
import shutil
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tree

from berus.datasets.dataset import Dataset
from berus.errors import UsageError
from berus.layout import is_nest
from berus.specs import Array, BoundedArray, EnvironmentSpec


def read(dataset_id: str, name: str) -> Dataset:
    """A termination becomes a discount of 0. Text fields and `infos` are left out."""
    from berus.wrappers.gym_spaces import Translation, space_without_text, value_without_text

    try:
        stored = _minari().load_dataset(dataset_id)
    except FileNotFoundError:
        raise UsageError(
            f"Minari has no dataset {dataset_id} on this machine. See `minari list local`, or get "
            f"it with `minari download {dataset_id}`."
        ) from None
    except (ImportError, KeyError, OSError, ValueError) as error:
        raise UsageError(f"Minari cannot open {dataset_id}: {error}") from None
    seen = Translation.of_space("observation", space_without_text(stored.observation_space))
    done = Translation.of_space("action", stored.action_space)

    def episodes() -> Iterator[dict[str, Any]]:
        for episode in stored.iterate_episodes():
            observations = value_without_text(stored.observation_space, episode.observations)
            yield {
                "observations": seen.rows_from_gymnasium(observations),
                "actions": done.rows_from_gymnasium(episode.actions),
                "rewards": episode.rewards,
                "terminations": episode.terminations,
            }

    spec = EnvironmentSpec(seen.spec, done.spec, Array((), float), BoundedArray((), float, 0, 1))
    try:
        return dataclasses.replace(Dataset.from_arrays(episodes(), name), spec=spec)
    except (ImportError, KeyError, OSError) as error:
        raise UsageError(f"Minari cannot read {dataset_id}: {error}") from None


def write(dataset: Dataset, dataset_id: str) -> None:
    """An episode terminates if its last discount is 0, and is otherwise truncated."""
    from berus.wrappers.gym_spaces import Translation

    minari, rows, ends = _minari(), dataset.rows, dataset.final_rows
    spec = dataset.spec or _spec_of(dataset)
    check_spec(spec, dataset.normalizers)
    _check_discounts(dataset)
    observations, actions = spec[:2]
    create, lossless = minari.create_dataset_from_buffers, {"jpeg_encoding": False}
    if not lossless.keys() <= inspect.signature(create).parameters.keys():
        observations, lossless = tree.map_structure(_not_as_jpeg, observations), {}
    seen = Translation.of_spec("observation", observations)
    done = Translation.of_spec("action", actions)
    columns = seen.rows_to_gymnasium(rows.observation), done.rows_to_gymnasium(rows.action)

    def episode(start: int, end: int) -> Any:
        terminations = rows.discount[start:end].ravel() == 0
        return minari.data_collector.EpisodeBuffer(
            observations=tree.map_structure(lambda x: x[start : end + 1], columns[0]),
            actions=tree.map_structure(lambda x: x[start:end], columns[1]),
            rewards=rows.reward[start:end].ravel(),
            terminations=terminations,
            truncations=(np.arange(start, end) == end - 1) & ~terminations,
            infos={},
        )

    episodes = [episode(end + 1 - n, end) for end, n in zip(ends, dataset.lengths, strict=True)]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).* None")  # For each piece of metadata.
            spaces = {"observation_space": seen.space, "action_space": done.space}
            create(dataset_id, episodes, **spaces, **lossless)
    except BaseException:
        shutil.rmtree(minari.storage.get_dataset_path(dataset_id), ignore_errors=True)
        raise


def check_new(dataset_id: str) -> None:
    minari = _minari()
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (TypeError, ValueError):
        raise UsageError(f"{dataset_id!r} is not a Minari id, such as cartpole/mine-v0.") from None
    if minari.storage.get_dataset_path(dataset_id).exists():
        raise UsageError(f"Minari already has {dataset_id}. Delete it, or choose another version.")


def check_spec(spec: EnvironmentSpec, normalizers: Sequence[Any]) -> None:
    if any(is_nest(x) or x.shape not in ((), (1,)) for x in (spec.rewards, spec.discounts)):
        raise UsageError("Minari takes one number for a reward, and this environment has several.")
    if normalizers:
        raise UsageError(
            "These observations are normalised, and Minari has no place for the moments. Record "
            "to a file instead."
        )


def _check_discounts(dataset: Dataset) -> None:
    discounts, ends = dataset.rows.discount.ravel(), dataset.final_rows
    is_other = discounts != 1
    is_other[ends], is_other[ends - 1] = False, is_other[ends - 1] & (discounts[ends - 1] != 0)
    if is_other.any():
        raise UsageError(
            f"Minari has no place for a discount of {discounts[is_other][0]}, but for 0 at an "
            "episode's end. Record to a file instead."
        )


def _spec_of(dataset: Dataset) -> EnvironmentSpec:
    """A whole-numbered action has the range of the data and 0. Nothing else has bounds."""

    def plain(x: Any) -> Any:
        return Array(x.shape[1:], x.dtype)

    def action(x: Any) -> Any:
        return (
            BoundedArray(x.shape[1:], x.dtype, x.min(0), x.max(0))
            if x.dtype.kind in "iu"
            else plain(x)
        )

    makers = plain, action, plain, plain
    return EnvironmentSpec(*map(tree.map_structure, makers, dataset.rows))


def _not_as_jpeg(leaf: Any) -> Any:
    """Minari 0.5.3, the last for NumPy 1, turns any large image of bytes into a lossy JPEG."""
    is_image = leaf.dtype == np.uint8 and len(leaf.shape) in (2, 3) and min(leaf.shape[:2]) >= 32
    return leaf.replace(dtype=np.uint16) if is_image else leaf


def _minari() -> Any:
    try:
        import minari
    except ModuleNotFoundError:
        raise UsageError("Minari's datasets need an extra: pip install 'berus[minari]'") from None
    return minari
