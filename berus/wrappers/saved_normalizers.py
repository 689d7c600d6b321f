"""Gives a loaded policy its observations as they were normalised when it was evaluated."""

import contextlib
import urllib.parse
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from berus.errors import UsageError
from berus.layout import named_leaves, unpacker
from berus.types import NestedArray, NestedSpec
from berus.wrappers.adaptive import LATEST_NORMALIZED, ObservationNormalizer
from berus.wrappers.base import layers
from berus.wrappers.gym_normalizers import GymNormalizeObservation, gym_layers
from berus.wrappers.normalize import NormalizeObservationWrapper
from berus.wrappers.state import WrapperState, restore_into, saveable_wrappers, state_of

_KINDS = NormalizeObservationWrapper.__name__, GymNormalizeObservation.__name__
_DEFAULTS = {"clip": 10.0, "epsilon": 1e-8}
"""Assumed for a policy file that does not have the wrapper's arguments."""


class Normalization(NamedTuple):
    """It takes x to `(x - mean) / deviation`, and keeps that within ±`clip`."""

    mean: Any
    deviation: Any
    clip: float


def describe_normalizers(environment: Any) -> dict[str, Any]:
    """What `SavedNormalizers` needs to know of a training environment, besides the moments."""
    settings = [{"clip": own.clip, "epsilon": own.epsilon} for own in normalizers_of(environment)]
    return {"settings": settings, "layers": _layer_names(environment)}


class SavedNormalizers:
    """The observation normalisers of a training run.

    Args:
        states: What `save_wrappers` gave.
        described: What `describe_normalizers` gave, if that was stored.
        normalize: Whether observations come raw. With None, their environment decides.
    """

    def __init__(
        self,
        states: Sequence[WrapperState],
        described: Mapping[str, Any] | None,
        normalize: bool | None,
    ) -> None:
        self._states = [state for state in states if str(state["wrapper"]) in _KINDS]
        self._settings = (described or {}).get("settings") or [_DEFAULTS] * len(self._states)
        # One name stands for any function there, so it does not show that the layer is the same.
        self._layers = set((described or {}).get("layers", ())) - {"TransformObservation"}
        self._is_automatic = normalize is None and bool(self._states)
        self._is_raw = normalize if self._states else False

    def attach(self, environment: Any) -> None:
        """Gives the environment's normalisers the moments, or finds out that it has none."""
        if not self._is_automatic:
            return
        if present := normalizers_of(environment):
            self._is_raw = False
            self._adopt(present)
        else:
            # Any layer that training did not have may be one that applies the moments.
            self._is_raw = True if set(_layer_names(environment)) <= self._layers else None

    def __call__(self, observation: NestedArray) -> NestedArray:
        if self._is_automatic and (source := _source_of(observation)) is not None:
            present = normalizers_of(source)
            before = list(map(state_of, present))
            if not self._adopt(present):
                return observation
            # The observation in hand came from the former moments. The next ones will be right.
            with contextlib.suppress(UsageError):
                raw = observation
                for state, settings in zip(before, self._settings, strict=True):
                    raw = _transform(raw, state, settings, undo=True)
                return self._normalized(raw)
            return observation
        if not self._is_raw:
            if self._is_raw is None:
                self._is_raw = False
                warnings.warn(
                    "This policy was trained behind an observation normaliser, and takes these "
                    "observations to be normalised by its moments. If the environment has that "
                    "normaliser, call policy.attach_environments([environment]) before its reset. "
                    "Otherwise load it with normalize=True if they are raw, or normalize=False.",
                    stacklevel=3,
                )
            return observation
        return self._normalized(observation)

    def by_path(self, spec: NestedSpec) -> dict[str, list[Normalization]]:
        """What is done to each leaf of observations that are known to come raw, in order."""
        found: dict[str, list[Normalization]] = {}
        for state, settings in zip(self._states, self._settings, strict=True):
            for path, own in _normalizations(spec, state, settings) if self._is_raw else ():
                found.setdefault(path, []).insert(0, own)
        return found

    def _normalized(self, observation: NestedArray) -> NestedArray:
        for state, settings in zip(self._states[::-1], self._settings[::-1], strict=True):
            observation = _transform(observation, state, settings)
        return observation

    def _adopt(self, present: Sequence[Any]) -> bool:
        """Returns whether it changed their moments."""
        if any(normalizer.has_users_moments for normalizer in present):
            return False
        is_current = len(present) == len(self._states) and all(
            key in saved and np.array_equal(value, saved[key])
            for normalizer, saved in zip(present, self._states, strict=True)
            for key, value in state_of(normalizer).items()
        )
        if not is_current:
            restore_into(present, self._states, evaluation=True)
        return not is_current


def of_one_agent(state: WrapperState, agent: Any) -> WrapperState:
    """A wrapper's state with only that agent's moments, as if its observation were the whole."""
    own = urllib.parse.quote(f"[{agent!r}]", safe="").replace(".", "%2E")
    prefix = "state.observation"
    return {
        key.replace(prefix + own, prefix, 1): value
        for key, value in state.items()
        if key.startswith(prefix + own) or not key.startswith(prefix)
    }


def normalizers_of(environment: Any) -> list[Any]:
    return [own for own in saveable_wrappers(environment) if isinstance(own, ObservationNormalizer)]


def _layer_names(environment: Any) -> list[str]:
    *wrappers, innermost = layers(environment)
    everything = [*wrappers, *gym_layers(innermost)]
    modules = "berus.wrappers.", "gymnasium.wrappers.common"  # None of these can normalise unseen.
    return [type(x).__name__ for x in everything if not type(x).__module__.startswith(modules)]


def _source_of(observation: NestedArray) -> Any:
    """The normalising environment whose latest observation this is, if there is one."""
    ours = {id(leaf) for leaf in tree.flatten(observation) if isinstance(leaf, np.ndarray)}
    for environment, latest in list(LATEST_NORMALIZED.items()):
        if ours & set(map(id, tree.flatten(latest))):
            return environment
    return None


def _normalizations(
    observation: NestedArray, state: WrapperState, settings: Mapping[str, float]
) -> Iterator[tuple[str, Normalization]]:
    """One normaliser's, with the path of each one's leaf. `observation` may also be a spec."""
    leaves = dict(named_leaves(observation, "observation"))
    for key, mean in state.items():
        if key.endswith(".mean"):
            stem = key.removesuffix(".mean")
            path = urllib.parse.unquote(stem.partition(".")[2]) or "observation"
            # Frames may be stacked on leading axes.
            if path not in leaves or np.shape(leaves[path])[::-1][: mean.ndim] != mean.shape[::-1]:
                raise UsageError(
                    f"The policy's normaliser needs {path}, with shape {mean.shape}. If training "
                    "had further wrappers around it, use an environment that is wrapped in the "
                    "same way."
                )
            deviation = np.sqrt(state[f"{stem}.variance"] + settings["epsilon"])
            yield path, Normalization(mean, deviation, settings["clip"])


def _transform(
    observation: NestedArray, state: WrapperState, settings: Mapping[str, float], undo: bool = False
) -> NestedArray:
    leaves = dict(named_leaves(observation, "observation"))
    for path, (mean, deviation, clip) in _normalizations(observation, state, settings):
        value = np.asarray(leaves[path])
        if undo:
            leaves[path] = value * deviation + mean
        else:
            leaves[path] = np.clip((value - mean) / deviation, -clip, clip)
    return unpacker(observation)(list(leaves.values()))
