"""A fixed-length rollout for synchronous on-policy agents."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import dm_env
import numpy as np
import tree

from berus.adders.adder import check_first, check_next
from berus.adders.inputs import Inputs
from berus.adders.signatures import INPUTS
from berus.config import Count, checked
from berus.errors import Mismatch
from berus.layout import ArraySpec, Layout, Leaves, array_specs, unpacker
from berus.replay.items import Ref
from berus.specs import EnvironmentSpec
from berus.types import NestedArray, NestedSpec

_FIRST, _LAST = int(dm_env.StepType.FIRST), int(dm_env.StepType.LAST)
_FLAG = ArraySpec((), np.dtype(bool))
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
    """Collects up to `length` steps of each environment, until it is `full` and drained.

    There are two ways to fill it, of which a buffer keeps to one. `append` takes a step of all
    environments at once: with `num_environments`, every leaf then has that leading axis,
    `step_type` included. `observe_first_in` and `observe_in` take the timesteps of one environment,
    as a `VectorActor` gets them.

    Shapes and dtypes are those of `environment_spec` and `extras_spec`, which describe one
    environment, or else those of the first step.
    """

    def __init__(
        self,
        length: int,
        num_environments: int | None = None,
        *,
        environment_spec: EnvironmentSpec | None = None,
        extras_spec: NestedSpec = None,
    ) -> None:
        self._length: int = checked("length", length, Count)
        count = checked("num_environments", num_environments, Count | None)
        self._batch_shape: tuple[int, ...] = () if count is None else (count,)
        declared: dict[str, NestedSpec] = {"step_type": _FLAG}
        if environment_spec is not None:
            declared.update(zip(INPUTS, array_specs(environment_spec), strict=False))
        if extras_spec is not None:
            declared["extras"] = array_specs(extras_spec)
        self._single_inputs = Inputs(declared)
        if count is not None:
            declared = tree.map_structure(lambda leaf: leaf.stacked(count), declared)
        self._batched_inputs = Inputs(declared)
        self._used_inputs: Inputs | None = None
        self._leaf_specs: list[ArraySpec] = []
        """Each leaf of a `Trajectory`, for one step of one environment."""
        self._rows: list[list[Leaves]] = [[] for _ in range(count or 1)]
        """The steps of each environment. `append` keeps its batched steps in the first list."""
        self._longest = 0
        self._latest: list[tuple[Ref, bool] | None] = [None] * (count or 1)
        """Each environment's observation, and whether that is the first of its episode."""

    def __len__(self) -> int:
        """The steps of the environment that has the most."""
        return self._longest

    def full(self) -> bool:
        return self._longest == self._length

    def append(
        self,
        timestep: dm_env.TimeStep,
        action: NestedArray,
        next_timestep: dm_env.TimeStep,
        extras: NestedArray = (),
    ) -> None:
        """Copies in `action`, the timestep that it was taken on, and the one that it led to."""
        inputs = self._batched_inputs
        self._check_room(inputs, self._longest)
        if isinstance(timestep, list) or isinstance(next_timestep, list):
            raise ValueError(
                "append takes timesteps whose leaves have a batch axis. For a list with a timestep "
                "of each environment, use observe_first_in and observe_in."
            )
        before, after = timestep.step_type, next_timestep.step_type
        if not isinstance(before, int) or not isinstance(after, int):
            before, after = np.asarray(before), np.asarray(after)
        resets = (before == _LAST, after == _FIRST)
        if any(flag if type(flag) is bool else flag.any() for flag in resets):
            raise ValueError(
                "A reset is not a step: timestep must not be LAST, nor next_timestep FIRST. After "
                "an episode's end, pass the first timestep of the next episode as timestep."
            )
        with _SETTLED if self._leaf_specs else inputs.unchanged_on_error():
            observation = inputs.take("observation", timestep.observation)
            *step, extras = inputs.take_step(action, next_timestep, extras)
            first = inputs.take("step_type", before == _FIRST)
            last = inputs.take("step_type", after == _LAST)
            refs = [observation, *step, first, last, extras]
            if not self._leaf_specs:
                self._settle(inputs, [ref.layout for ref in refs], self._batch_shape)
        self._rows[0].append([leaf for ref in refs for leaf in ref.leaves])
        self._longest += 1

    def observe_first_in(self, index: int, timestep: dm_env.TimeStep) -> None:
        """Starts an episode in one environment."""
        check_first(timestep, False)
        self._latest[index] = self._single_inputs.take("observation", timestep.observation), True

    def observe_in(
        self,
        index: int,
        action: NestedArray,
        next_timestep: dm_env.TimeStep,
        extras: NestedArray = (),
    ) -> None:
        """Copies in an action of one environment, and the timestep that it led to."""
        inputs, rows, latest = self._single_inputs, self._rows[index], self._latest[index]
        row = len(rows)
        last = check_next(next_timestep, latest is not None)
        if row == self._length or inputs is not self._used_inputs:
            self._check_room(inputs, row)
        assert latest is not None
        before, first = latest
        a, r, d, after, e = inputs.take_step(action, next_timestep, extras)
        if not self._leaf_specs:
            layouts, flag = [ref.layout for ref in (before, a, r, d, after)], Layout.of_spec(_FLAG)
            self._settle(inputs, [*layouts, flag, flag, e.layout], ())
        step = *before.leaves, *a.leaves, *r.leaves, *d.leaves, *after.leaves
        rows.append((*step, first, last, *e.leaves))
        if row == self._longest:
            self._longest += 1
        self._latest[index] = None if last else (after, False)

    def drain(self) -> Trajectory:
        """Returns the steps so far, be they fewer than `length`, and empties the buffer."""
        counts = list(map(len, self._rows))
        if self._used_inputs is self._single_inputs and min(counts) < self._longest:
            raise ValueError(f"The environments have {counts} steps. Use drain_padded.")
        return self.drain_padded()[0]

    def drain_padded(self, length: int | None = None) -> tuple[Trajectory, Any]:
        """Like `drain`, with each environment's steps padded with zeros to `length` rows.

        By default that is `len(self)`. It also returns a mask, which is True on the real steps.
        """
        *leaves, mask = self.drain_leaves(length)
        return self._unpack(leaves), mask

    def drain_leaves(self, length: int | None = None) -> list[Any]:
        """What `drain_padded` gives, as a flat list: each leaf of the steps, and then the mask."""
        if not self._longest:
            raise ValueError("The buffer is empty.")
        length = self._longest if length is None else length
        if not self._longest <= length <= self._length:
            raise ValueError(f"length is {length}; expected {self._longest} to {self._length}.")
        shape = length, *self._batch_shape
        mask = np.zeros(shape, bool)
        leaves = [np.zeros(shape + spec.shape, spec.dtype) for spec in self._leaf_specs]
        has_own_column = self._batch_shape and self._used_inputs is self._single_inputs
        for index, rows in enumerate(self._rows):
            where = (slice(len(rows)), index) if has_own_column else slice(len(rows))
            for leaf, column in zip(leaves, zip(*rows, strict=True), strict=bool(rows)):
                leaf[where] = column
            mask[where] = True
            rows.clear()
        self._longest = 0
        return [*leaves, mask]

    def _check_room(self, inputs: Inputs, row: int) -> None:
        if self._used_inputs not in (None, inputs):
            raise ValueError("A buffer is filled either by append or by observe_in, not by both.")
        if row == self._length:
            raise ValueError(
                f"The buffer is full with {row} steps. Drain it first, as an agent's update() does."
            )

    def _settle(self, inputs: Inputs, layouts: Sequence[Layout], batch: tuple[int, ...]) -> None:
        """`layouts` are those of a `Trajectory`'s fields, whose leaves start with `batch`."""
        specs = []
        for name, layout in zip(Trajectory._fields, layouts, strict=True):
            for path, leaf in zip(layout.paths(), layout.leaves, strict=True):
                if leaf.shape[: len(batch)] != batch:
                    expected = f"a leading axis of {batch[0]}, one per environment"
                    raise Mismatch(f"has shape {leaf.shape}; expected {expected}.", name + path)
                specs.append(ArraySpec(leaf.shape[len(batch) :], leaf.dtype))
        self._leaf_specs, self._used_inputs = specs, inputs
        self._unpack = unpacker(Trajectory._make(layout.spec for layout in layouts))
