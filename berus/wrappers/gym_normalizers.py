"""Saves, restores and freezes Gymnasium's normalisers, as berus's own are."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from berus.core import Saveable
from berus.errors import UsageError
from berus.wrappers.adaptive import Adaptive, ObservationNormalizer


class _FrozenMoments:
    """Stands in for Gymnasium's `RunningMeanStd`, and ignores what it is shown.

    The wrappers' own switch has one name for both kinds, so that in another process only the outer
    of two could be reached.
    """

    def __init__(self, mean: Any, var: Any, count: float) -> None:
        self.mean, self.var, self.count = mean, var, count

    def update(self, values: Any) -> None:
        pass


class GymNormalizer(Saveable[Mapping[str, Any]], Adaptive):
    """The moments that one of Gymnasium's wrappers keeps in the attribute `ATTRIBUTE`."""

    ATTRIBUTE: str

    def __init__(self, wrapper: Any) -> None:
        self.wrapper = wrapper

    def save(self) -> dict[str, Any]:
        moments = getattr(self.wrapper, self.ATTRIBUTE)
        state = {"weight": moments.count, "mean": moments.mean, "variance": moments.var}
        return {name: np.array(value) for name, value in state.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        moments = getattr(self.wrapper, self.ATTRIBUTE)
        if np.shape(state["mean"]) != np.shape(moments.mean):
            raise UsageError(
                f"The saved moments have shape {np.shape(state['mean'])}; expected "
                f"{np.shape(moments.mean)}. Use an environment with the same specs."
            )
        moments.mean, moments.var = np.array(state["mean"])[()], np.array(state["variance"])[()]
        moments.count = float(state["weight"])
        setattr(self.wrapper, self.ATTRIBUTE, moments)


class GymNormalizeObservation(GymNormalizer, ObservationNormalizer):
    ATTRIBUTE = "obs_rms"

    def __init__(self, wrapper: Any) -> None:
        super().__init__(wrapper)
        self.clip = np.inf

    @property
    def epsilon(self) -> float:  # type: ignore[override]
        return float(self.wrapper.epsilon)

    def begin_evaluation(self) -> None:
        moments = self.wrapper.obs_rms
        self.wrapper.obs_rms = _FrozenMoments(moments.mean, moments.var, moments.count)


class _RewardSum(_FrozenMoments):
    """Adds up what it is shown; of a batch, the first environment's, which is the one evaluated."""

    total = 0.0

    def update(self, values: Any) -> None:
        self.total += float(values[0])


class GymNormalizeReward(GymNormalizer):
    ATTRIBUTE = "return_rms"
    _is_evaluating = False

    def begin_evaluation(self) -> None:
        """With a gamma of 0, the wrapper shows its moments each reward as it came."""
        self.wrapper.gamma, self.wrapper.return_rms = 0.0, _RewardSum(0.0, 1.0, 0.0)
        if hasattr(type(self.wrapper), "update_running_mean"):
            self.wrapper.update_running_mean = True
        self._is_evaluating = True

    def reward_to_report(self, reward: Any) -> Any:
        """In evaluation, the step's reward from before this wrapper and any clip around it."""
        if not self._is_evaluating:
            return reward
        total = self.wrapper.return_rms.total
        self.wrapper.return_rms = _RewardSum(0.0, 1.0, 0.0)
        return total


KINDS = GymNormalizeObservation, GymNormalizeReward


def gym_layers(environment: Any) -> Iterator[Any]:
    """Gymnasium's wrappers around an environment, outermost first, and then the environment."""
    gymnasium = sys.modules.get("gymnasium")
    kinds = (gymnasium.Wrapper, gymnasium.vector.VectorWrapper) if gymnasium else ()
    while isinstance(environment, kinds):
        yield environment
        environment = environment.env
    yield environment


def gym_normalizers(environment: Any) -> Iterator[GymNormalizer]:
    """Those around a Gymnasium environment, single or batched, outermost first."""
    *wrappers, innermost = gym_layers(environment)
    for wrapper in wrappers:
        yield from (kind(wrapper) for kind in KINDS if kind.ATTRIBUTE in vars(wrapper))
    if hasattr(type(innermost), "gym_normalizers"):  # It is one environment of a batch.
        yield from innermost.gym_normalizers()
