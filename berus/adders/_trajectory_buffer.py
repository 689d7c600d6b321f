"""A fixed-length rollout for synchronous on-policy agents."""

import contextlib
from typing import Any, NamedTuple

import dm_env
import numpy as np
import tree

from berus._config import Count, checked
from berus._layout import ArraySpec, Mismatch, array_specs
from berus.adders._inputs import Inputs
from berus.adders._signatures import INPUTS
from berus.replay._items import Stack
from berus.specs import EnvironmentSpec
from berus.types import NestedArray, NestedSpec

_FIRST, _LAST = int(dm_env.StepType.FIRST), int(dm_env.StepType.LAST)
_SETTLED = contextlib.nullcontext()


class Trajectory(NamedTuple):
    """T consecutive steps. Every leaf is [T, ...], or [T, N, ...] with N environments."""

    observation: NestedArray
    action: NestedArray
    reward: NestedArray
    discount: NestedArray
    next_observation: NestedArray
    """What the action led to. Where `last` is True, this is the episode's true final observation,
    and the next row's `observation` is the first of a new episode."""
    first: Any
    """Whether `observation` starts an episode."""
    last: Any
    """Whether `next_observation` ends one, by termination or by a time limit."""
    extras: NestedArray = ()


class TrajectoryBuffer:
    """Collects up to `length` steps: `append` until `full`, then `drain`.

    With `num_environments`, every leaf handed over has that leading axis, `step_type` included.
    Shapes and dtypes are those of `environment_spec`, the spec of one environment, or else those
    of the first step.
    """

    def __init__(
        self,
        length: int,
        num_environments: int | None = None,
        *,
        environment_spec: EnvironmentSpec | None = None,
    ) -> None:
        self._length: int = checked("length", length, Count)
        count = checked("num_environments", num_environments, Count | None)
        self._batch_shape: tuple[int, ...] = () if count is None else (count,)
        declared: dict[str, NestedSpec] = {"step_type": ArraySpec((), np.dtype(bool))}
        if environment_spec is not None:
            declared.update(zip(INPUTS, array_specs(environment_spec), strict=False))
        if count is not None:
            declared = tree.map_structure(lambda leaf: leaf.stacked(count), declared)
        self._inputs = Inputs(declared)
        self._rows: list[Trajectory] = []

    def __len__(self) -> int:
        return len(self._rows)

    def full(self) -> bool:
        return len(self._rows) == self._length

    def append(
        self,
        timestep: dm_env.TimeStep,
        action: NestedArray,
        next_timestep: dm_env.TimeStep,
        extras: NestedArray = (),
    ) -> None:
        """Copies in `action`, the timestep that it was taken on, and the one that it led to."""
        if self.full():
            raise ValueError(f"The buffer is full with {self._length} steps. Drain it first.")
        before, after = timestep.step_type, next_timestep.step_type
        if not isinstance(before, int) or not isinstance(after, int):
            before, after = np.asarray(before), np.asarray(after)
        resets = (before == _LAST, after == _FIRST)
        if any(flag if type(flag) is bool else flag.any() for flag in resets):
            raise ValueError(
                "A reset is not a step: timestep must not be LAST, nor next_timestep FIRST. After "
                "an episode's end, pass the first timestep of the next episode as timestep."
            )
        take = self._inputs.take
        with _SETTLED if self._rows else self._inputs.unchanged_on_error():
            observation = take("observation", timestep.observation)
            *step, extras = self._inputs.take_step(action, next_timestep, extras)
            first = take("step_type", before == _FIRST)
            last = take("step_type", after == _LAST)
            row = Trajectory._make([observation, *step, first, last, extras])
            if not self._rows:
                self._check_batch_axis(row)
        self._rows.append(row)

    def drain(self) -> Trajectory:
        """Returns the steps so far, be they fewer than `length`, and empties the buffer."""
        if not self._rows:
            raise ValueError("The buffer is empty.")
        rows, self._rows = self._rows, []
        return Trajectory(*(Stack(column).value for column in zip(*rows, strict=True)))

    def _check_batch_axis(self, row: Trajectory) -> None:
        for name, ref in row._asdict().items():
            for path, leaf in zip(ref.layout.paths(), ref.layout.leaves, strict=True):
                if leaf.shape[: len(self._batch_shape)] != self._batch_shape:
                    expected = f"a leading axis of {self._batch_shape[0]}, one per environment"
                    raise Mismatch(f"has shape {leaf.shape}; expected {expected}.", name + path)
