"""The mean and variance of a stream of arrays."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import numpy.typing as npt

from berus.config import Range, checked
from berus.core import Saveable
from berus.errors import UsageError
from berus.finite import NotFinite

Decay = Annotated[float, Range(0, 1, include_low=False)]


class Moments(Saveable[Mapping[str, Any]]):
    """The mean and variance of each element, in float64. They are 0 and 1 before the first value.

    With a `decay` below 1, each new value multiplies the weight of all earlier ones by it. The
    weights are normalised, so that neither moment is biased towards its starting value.
    """

    def __init__(
        self, shape: tuple[int, ...] = (), decay: float = 1.0, name: str = "value"
    ) -> None:
        self._shape = tuple(shape)
        self._decay: float = checked("decay", decay, Decay)
        self._name = name
        self.weight = 0.0
        self.mean: Any = np.zeros(shape)
        self.variance: Any = np.ones(shape)

    def add(self, value: npt.ArrayLike) -> None:
        """Takes in one value."""
        self._merge(self._valid(value, batch_axes=0), 0.0, weight=1.0, count=1)

    def add_batch(self, values: npt.ArrayLike) -> None:
        """Takes in the values along the first axis, as `add` would one by one."""
        batch = self._valid(values, batch_axes=1)
        if len(batch):
            weights = self._decay ** np.arange(len(batch))[::-1]
            mean = np.average(batch, 0, weights)
            variance = np.average(np.square(batch - mean), 0, weights)
            self._merge(mean, variance, float(weights.sum()), len(batch))

    def deviation(self, epsilon: float) -> Any:
        """The standard deviation, kept from zero by adding `epsilon` to the variance."""
        return np.sqrt(self.variance + epsilon)

    def save(self) -> dict[str, Any]:
        state = {"weight": self.weight, "mean": self.mean, "variance": self.variance}
        return {name: np.array(value) for name, value in state.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        if np.shape(state["mean"]) != self._shape:
            raise UsageError(
                f"The saved moments of {self._name} have shape {np.shape(state['mean'])}; "
                f"expected {self._shape}. Use an environment with the same specs."
            )
        self.weight = float(state["weight"])
        self.mean, self.variance = np.array(state["mean"]), np.array(state["variance"])

    def _valid(self, value: npt.ArrayLike, batch_axes: int) -> Any:
        array = np.asarray(value, np.float64)
        if array.ndim < batch_axes or array.shape[batch_axes:] != self._shape:
            wanted = f"a batch of shape {self._shape}" if batch_axes else self._shape
            raise ValueError(f"{self._name} has shape {array.shape}; expected {wanted}.")
        if not np.isfinite(array).all():
            raise NotFinite(
                f"{self._name} holds {array[~np.isfinite(array)][0]}, which would spoil its mean "
                "and variance for good. Replace or clip it before it is normalised."
            )
        return array

    def _merge(self, mean: Any, variance: Any, weight: float, count: int) -> None:
        self.weight = self.weight * self._decay**count + weight
        share = weight / self.weight
        shift = mean - self.mean
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * (self.variance + share * shift * shift) + share * variance
