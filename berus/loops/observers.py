"""Observers add statistics of their own to each episode's result."""

import abc
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import dm_env
import numpy as np
import tree

from berus.layout import is_nest, named_leaves
from berus.types import NestedArray
from berus.wrappers.leaves import snapshot


class EnvLoopObserver(Protocol):
    """Watches episodes and adds its own statistics to their results."""

    def observe_first(self, env: dm_env.Environment, timestep: dm_env.TimeStep) -> None:
        """Starts an episode."""

    def observe(
        self, env: dm_env.Environment, timestep: dm_env.TimeStep, action: NestedArray
    ) -> None:
        """Takes note of a timestep and the action that led to it."""

    def get_metrics(self) -> Mapping[str, Any]:
        """The statistics of the episode that has just ended."""


class EnvInfoObserver:
    """Sums the numbers in `env.get_info()` over the episode, its first timestep included."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = {}

    def observe_first(self, env: dm_env.Environment, timestep: dm_env.TimeStep) -> None:
        self._sums = {}
        self.observe(env, timestep, None)

    def observe(
        self, env: dm_env.Environment, timestep: dm_env.TimeStep, action: NestedArray
    ) -> None:
        info: Mapping[str, Any] = getattr(env, "get_info", dict)() or {}
        for name, value in info.items():
            number = value.item() if isinstance(value, np.generic) else value
            if isinstance(number, numbers.Real):
                self._sums[name] = self._sums.get(name, 0) + number

    def get_metrics(self) -> Mapping[str, Any]:
        return dict(self._sums)


class _Collector(abc.ABC):
    """Keeps one value for each step of the episode, and describes them at its end."""

    def __init__(self) -> None:
        self._values: list[Any] = []

    @abc.abstractmethod
    def _pick(self, timestep: dm_env.TimeStep, action: NestedArray) -> NestedArray: ...

    @abc.abstractmethod
    def _describe(self, values: Sequence[NestedArray]) -> Mapping[str, Any]: ...

    def observe_first(self, env: dm_env.Environment, timestep: dm_env.TimeStep) -> None:
        self._values = []

    def observe(
        self, env: dm_env.Environment, timestep: dm_env.TimeStep, action: NestedArray
    ) -> None:
        self._values.append(snapshot(self._pick(timestep, action)))

    def get_metrics(self) -> Mapping[str, Any]:
        return self._describe(self._values) if self._values else {}


class ActionNormObserver(_Collector):
    """The mean, least and greatest Euclidean norm of the actions, as `action_norm_avg` etc."""

    def _pick(self, timestep: dm_env.TimeStep, action: NestedArray) -> float:
        squares = (np.square(leaf, dtype=float).sum() for leaf in tree.flatten(action))
        return float(np.sqrt(sum(squares)))

    def _describe(self, values: Sequence[float]) -> Mapping[str, Any]:
        return {
            "action_norm_avg": np.mean(values),
            "action_norm_min": min(values),
            "action_norm_max": max(values),
        }


class ContinuousActionObserver(_Collector):
    """The range, mean and median of each element of the actions, as `action[0]_max` etc."""

    def _pick(self, timestep: dm_env.TimeStep, action: NestedArray) -> NestedArray:
        return action

    def _describe(self, values: Sequence[NestedArray]) -> Mapping[str, Any]:
        return dict(_by_element("action", values, percentiles=[50]))


class MeasurementObserver(_Collector):
    """The range, mean and quartiles of each element of the observations after the first."""

    def _pick(self, timestep: dm_env.TimeStep, action: NestedArray) -> NestedArray:
        return timestep.observation

    def _describe(self, values: Sequence[NestedArray]) -> Mapping[str, Any]:
        return dict(_by_element("measurement", values, percentiles=[25, 50, 75]))


def _list_as_array(part: Any) -> Any:
    """A list of numbers, or of arrays of one shape, is one array. Any other nest stays a nest."""
    is_flat = isinstance(part, list) and not any(map(is_nest, part))
    return np.array(part) if is_flat and len(set(map(np.shape, part))) == 1 else part


def _by_element(
    name: str, values: Sequence[NestedArray], percentiles: Sequence[int]
) -> Iterator[tuple[str, float]]:
    values = [tree.traverse(_list_as_array, value, top_down=False) for value in values]
    stacked = tree.map_structure(lambda *leaves: np.array(leaves, float), *values)
    for path, history in named_leaves(stacked, name):
        statistics = {"min": history.min(0), "max": history.max(0), "mean": history.mean(0)}
        statistics |= {f"p{q}": np.percentile(history, q, axis=0) for q in percentiles}
        for statistic, array in statistics.items():
            for position, value in np.ndenumerate(array):
                yield f"{path}{list(position)}_{statistic}", float(value)
