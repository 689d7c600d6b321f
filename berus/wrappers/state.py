"""Carries the state of a chain of wrappers through a checkpoint, or over to an evaluation."""

import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dm_env
import numpy as np
import tree

from berus.core import Saveable
from berus.errors import UsageError
from berus.wrappers.adaptive import Adaptive
from berus.wrappers.base import layers
from berus.wrappers.gym import GymWrapper
from berus.wrappers.gym_normalizers import GymNormalizer, GymNormalizeReward, gym_normalizers

WrapperState = dict[str, np.ndarray[Any, Any]]

_KIND = "wrapper"
_IS_RANDOM = "is_random_stream"
_PREFIX = "state"
_NO_GYM_MOMENTS = "no moments of Gymnasium's"


class RandomStream(Saveable[Mapping[str, Any]]):
    """A wrapper that saves only the state of its generator, `_rng`. An evaluation keeps its own."""

    _STATE = ("key", "position", "has_gauss", "gauss")
    _rng: np.random.RandomState

    def save(self) -> dict[str, Any]:
        _, *state = self._rng.get_state(legacy=True)
        return dict(zip(self._STATE, state, strict=True))

    def restore(self, state: Mapping[str, Any]) -> None:
        key, position, has_gauss, gauss = (state[name] for name in self._STATE)
        self._rng.set_state(("MT19937", key, int(position), int(has_gauss), float(gauss)))


def save_wrappers(environment: dm_env.Environment) -> list[WrapperState]:
    """The state of every `Saveable` wrapper around `environment`, outermost first."""
    return list(map(state_of, saveable_wrappers(environment)))


def state_of(wrapper: Saveable[Any]) -> WrapperState:
    return {
        _KIND: np.array(type(wrapper).__name__),
        _IS_RANDOM: np.array(isinstance(wrapper, RandomStream)),
        **{key: _array(wrapper, key, leaf) for key, leaf in _flat(wrapper.save()).items()},
    }


def without_gym_moments(states: Sequence[WrapperState]) -> list[WrapperState]:
    """Marks states that were stored when the moments of Gymnasium's normalisers were not."""
    return [*states, {_KIND: np.array(_NO_GYM_MOMENTS)}]


def restore_wrappers(
    environment: dm_env.Environment,
    states: Sequence[Mapping[str, Any]],
    *,
    evaluation: bool = False,
) -> None:
    """Returns the wrappers around `environment` to what `save_wrappers` gave.

    With `evaluation`, observation normalisers are frozen and reward normalisers pass rewards on
    unchanged. Wrappers that only draw random numbers are then left alone, and need not match.
    """
    wrappers = list(saveable_wrappers(environment))
    known = [state for state in states if state.get(_KIND) != _NO_GYM_MOMENTS]
    if len(known) < len(states):
        for wrapper in wrappers if evaluation else ():
            if isinstance(wrapper, GymNormalizeReward):
                wrapper.begin_evaluation()
        wrappers = [wrapper for wrapper in wrappers if not isinstance(wrapper, GymNormalizer)]
    restore_into(wrappers, known, evaluation=evaluation)


def restore_into(
    wrappers: Sequence[Saveable[Any]], states: Sequence[Mapping[str, Any]], *, evaluation: bool
) -> None:
    """`restore_wrappers` for these wrappers alone."""
    if evaluation:
        wrappers = [wrapper for wrapper in wrappers if not isinstance(wrapper, RandomStream)]
        states = [state for state in states if not state.get(_IS_RANDOM)]
    present = [type(wrapper).__name__ for wrapper in wrappers]
    saved = [str(state.get(_KIND, "an unknown wrapper")) for state in states]
    if present != saved:
        raise UsageError(
            f"The saved wrappers are {', '.join(saved) or 'none'}, but this environment has "
            f"{', '.join(present) or 'none'}. Wrap it as it was wrapped when they were saved."
        )
    for wrapper, state in list(zip(wrappers, map(_nested, wrappers, states), strict=True)):
        wrapper.restore(state)
        if evaluation and isinstance(wrapper, Adaptive):
            wrapper.begin_evaluation()


def saveable_wrappers(environment: dm_env.Environment) -> Iterator[Saveable[Any]]:
    *wrappers, innermost = layers(environment)
    yield from (wrapper for wrapper in wrappers if isinstance(wrapper, Saveable))
    if wrappers and isinstance(wrappers[-1], GymWrapper):
        yield from wrappers[-1].normalizers
    else:
        yield from gym_normalizers(innermost)


def _flat(state: Any) -> dict[str, Any]:
    def key(path: Sequence[Any]) -> str:
        parts = (urllib.parse.quote(str(part), safe="").replace(".", "%2E") for part in path)
        return ".".join([_PREFIX, *parts])

    return {key(path): leaf for path, leaf in tree.flatten_with_path(state)}


def _array(wrapper: object, key: str, leaf: Any) -> np.ndarray[Any, Any]:
    array = np.array(leaf)
    if array.dtype.hasobject:
        raise UsageError(
            f"{type(wrapper).__name__}.save() has a {type(leaf).__name__} at {key}. It must "
            "return a nest of arrays, text and numbers of up to 64 bits."
        )
    return array


def _nested(wrapper: Saveable[Any], state: Mapping[str, Any]) -> Any:
    """A flat state in the structure that the wrapper's own `save` has."""
    current = wrapper.save()
    leaves = _flat(current)
    if odd := leaves.keys() ^ (state.keys() - {_KIND, _IS_RANDOM}):
        field = urllib.parse.unquote(min(odd))
        raise UsageError(
            f"The saved state of {type(wrapper).__name__} does not fit this environment: only one "
            f"of them has {field}. Use an environment with the same specs and wrappers."
        )
    arrays = [(np.array(state[key]), type(leaf)) for key, leaf in leaves.items()]
    plain = (bool, int, float, str, bytes)
    return tree.unflatten_as(current, [a.item() if kind in plain else a for a, kind in arrays])
