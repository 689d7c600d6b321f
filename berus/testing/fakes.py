"""Environments, an actor and a learner that stand in for real ones, and check what they are given.

This module has the names of `acme.testing.fakes` too, so that it can be imported in its place.
"""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import dm_env
import numpy as np

from berus import core
from berus.adders import Adder
from berus.adders.inputs import filled_discount
from berus.config import Count, Natural, checked
from berus.errors import Mismatch, UsageError, unknown
from berus.layout import Layout, array_specs, named_leaves
from berus.specs import Array, BoundedArray, DiscreteArray, EnvironmentSpec
from berus.testing.episodes import (
    DEFAULT_SPEC,
    filled,
    numbered_action,
    numbered_extras,
    numbered_timestep,
)
from berus.testing.fake_transitions import (  # noqa: F401
    constants,
    transition_dataset,
    transition_dataset_from_spec,
    transition_iterator,
    transition_iterator_from_spec,
)
from berus.types import NestedArray, NestedSpec
from berus.wrappers import ObservationActionRewardWrapper
from berus.wrappers.leaves import map_leaves


class FakeEnvironment(dm_env.Environment):
    """Plays the episodes of `make_episode` for any spec, and refuses actions that do not fit it.

    The numbers go on from one episode to the next. With an `episode_length` of 0 or None, the
    episode never ends.
    """

    def __init__(
        self, spec: EnvironmentSpec | None = None, *, episode_length: int | None = 25
    ) -> None:
        self._spec = DEFAULT_SPEC if spec is None else spec
        self._length: int | None = checked("episode_length", episode_length, Natural | None)
        self._number = 0
        self._steps: int | None = None

    def reset(self) -> dm_env.TimeStep:
        self._steps = 0
        self._number += 1
        return self._first()

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        if self._steps is None:
            return self.reset()
        self._check(action)
        timestep = self._next(last=self._steps + 1 == self._length)
        self._steps = None if timestep.last() else self._steps + 1
        self._number += 1
        return timestep

    def observation_spec(self) -> NestedSpec:
        return self._spec.observations

    def action_spec(self) -> NestedSpec:
        return self._spec.actions

    def reward_spec(self) -> NestedSpec:
        return self._spec.rewards

    def discount_spec(self) -> NestedSpec:
        return self._spec.discounts

    def _check(self, action: NestedArray) -> None:
        check_value("action", self._spec.actions, action)

    def _first(self) -> dm_env.TimeStep:
        return dm_env.restart(filled(self._spec.observations, self._number))

    def _next(self, last: bool) -> dm_env.TimeStep:
        return numbered_timestep(self._spec, self._number, last=last)


class Environment(FakeEnvironment):
    """As in Acme, each value is its spec's `generate_value()`, and actions need their dtype.

    The three `_generate_fake_` methods have the names that subclasses of Acme's fakes override.
    """

    def _generate_fake_observation(self) -> NestedArray:
        return constants(self._spec.observations)

    def _generate_fake_reward(self) -> NestedArray:
        return constants(self._spec.rewards)

    def _generate_fake_discount(self) -> NestedArray:
        return constants(self._spec.discounts)

    def _check(self, action: NestedArray) -> None:
        super()._check(action)
        map_leaves(lambda leaf, value: leaf.validate(value), self._spec.actions, action)

    def _first(self) -> dm_env.TimeStep:
        return dm_env.restart(self._generate_fake_observation())

    def _next(self, last: bool) -> dm_env.TimeStep:
        observation = self._generate_fake_observation()
        step_type = dm_env.StepType.LAST if last else dm_env.StepType.MID
        return dm_env.TimeStep(
            step_type, self._generate_fake_reward(), self._generate_fake_discount(), observation
        )


class DiscreteEnvironment(Environment):
    """Constant timesteps, with a `DiscreteArray` of actions and bounded integer observations."""

    def __init__(
        self,
        *,
        num_actions: int = 1,
        num_observations: int = 1,
        action_dtype: Any = np.int32,
        obs_dtype: Any = np.int32,
        obs_shape: Sequence[int] = (),
        discount_spec: NestedSpec = None,
        reward_spec: NestedSpec = None,
        episode_length: int | None = 25,
    ) -> None:
        spec = EnvironmentSpec(
            BoundedArray(obs_shape, obs_dtype, 0, num_observations - 1),
            DiscreteArray(num_actions, action_dtype),
            DEFAULT_SPEC.rewards if reward_spec is None else reward_spec,
            DEFAULT_SPEC.discounts if discount_spec is None else discount_spec,
        )
        super().__init__(spec, episode_length=episode_length)


class NestedDiscreteEnvironment(DiscreteEnvironment):
    """A `DiscreteEnvironment` that observes a dict, with a field for each of `num_observations`."""

    def __init__(self, *, num_observations: Mapping[str, int], **options: Any) -> None:
        if not isinstance(num_observations, Mapping):
            raise UsageError(
                f"num_observations is {num_observations!r}, but it must be a dict of each field's "
                "number of values. For one array, use DiscreteEnvironment."
            )
        super().__init__(**options)
        fields = {
            name: self._spec.observations.replace(
                maximum=checked(f"num_observations[{name!r}]", count, Count) - 1
            )
            for name, count in num_observations.items()
        }
        self._spec = self._spec._replace(observations=fields)


def fake_atari_wrapped(episode_length: int = 10, oar_wrapper: bool = False) -> dm_env.Environment:
    """Constant timesteps with the shapes of Atari: 18 actions, and floats of shape (84, 84, 4)."""
    game = DiscreteEnvironment(
        episode_length=episode_length,
        obs_dtype=np.float32,
        obs_shape=(84, 84, 4),
        num_observations=2,
        num_actions=18,
    )
    return ObservationActionRewardWrapper(game) if oar_wrapper else game


class ContinuousEnvironment(Environment):
    """Constant timesteps of floats. A dimension of 0 means a scalar; `bounded` means [-1, 1]."""

    def __init__(
        self,
        *,
        action_dim: int = 1,
        observation_dim: int = 1,
        bounded: bool = False,
        dtype: Any = np.float32,
        reward_dtype: Any = np.float32,
        episode_length: int | None = 25,
    ) -> None:
        shape = (action_dim,) if action_dim else ()
        spec = EnvironmentSpec(
            Array((observation_dim,) if observation_dim else (), dtype),
            BoundedArray(shape, dtype, -1, 1) if bounded else Array(shape, dtype),
            Array((), reward_dtype),
            BoundedArray((), reward_dtype, 0, 1),
        )
        super().__init__(spec, episode_length=episode_length)


class FakeActor(core.Actor):
    """Takes the actions of `make_episode`, and refuses timesteps that do not fit the spec.

    It feeds `adder`, with numbered extras of `extras_spec`. `num_updates` counts calls to `update`.
    """

    def __init__(
        self,
        spec: EnvironmentSpec | None = None,
        adder: Adder | None = None,
        extras_spec: NestedSpec = (),
    ) -> None:
        self._spec = DEFAULT_SPEC if spec is None else spec
        self._adder = adder
        self._extras_spec = extras_spec
        self._number = 0
        self.num_updates = 0

    def select_action(self, observation: NestedArray) -> NestedArray:
        check_value("observation", self._spec.observations, observation)
        return numbered_action(self._spec, self._number)

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        check_value("observation", self._spec.observations, timestep.observation)
        if self._adder is not None:
            self._adder.reset()
            self._adder.add_first(timestep)
        self._number += 1

    def observe(self, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        check_value("action", self._spec.actions, action)
        check_value("reward", self._spec.rewards, next_timestep.reward)
        discount = filled_discount(next_timestep.discount, array_specs(self._spec.discounts))
        check_value("discount", self._spec.discounts, discount)
        check_value("observation", self._spec.observations, next_timestep.observation)
        if self._adder is not None:
            extras = numbered_extras(self._extras_spec, self._number)
            self._adder.add(action, next_timestep, extras)
        self._number += 1

    def update(self, wait: bool = False) -> None:
        self.num_updates += 1


class FakeVariableSource(core.VariableSource):
    """Offers `variables` under the name "policy", or without `use_default_key` by their own keys.

    With a `barrier`, `get_variables` waits at it, so that a test decides when the weights arrive.
    """

    def __init__(
        self,
        variables: NestedArray = None,
        barrier: threading.Barrier | None = None,
        use_default_key: bool = True,
    ) -> None:
        if use_default_key:
            variables = {"policy": [] if variables is None else variables}
        elif not isinstance(variables, Mapping):
            raise UsageError("With use_default_key=False, variables must be a dict by name.")
        self._variables: Mapping[str, NestedArray] = variables
        self._barrier = barrier

    def get_variables(self, names: Sequence[str]) -> list[NestedArray]:
        for name in names:
            if name not in self._variables:
                raise unknown("collection of variables", name, self._variables)
        if self._barrier is not None:
            self._barrier.wait()
        return [self._variables[name] for name in names]


class FakeLearner(FakeVariableSource, core.Learner):
    """A `FakeVariableSource` that counts its steps in `step_counter`, and saves that count."""

    step_counter = 0

    def step(self) -> None:
        self.step_counter += 1

    def save(self) -> NestedArray:
        return {"step_counter": self.step_counter}

    def restore(self, state: NestedArray) -> None:
        self.step_counter = int(state["step_counter"])


Actor, Learner, VariableSource = FakeActor, FakeLearner, FakeVariableSource


def check_value(name: str, spec: NestedSpec, value: NestedArray) -> None:
    """Raises a ValueError, naming the leaf, unless `value` fits `spec` in shapes and bounds."""
    try:
        leaves = Layout.of_spec(spec).pack(value)
    except Mismatch as error:
        raise error.within(name) from None
    for (path, leaf_spec), leaf in zip(named_leaves(spec, name), leaves, strict=True):
        array = np.asarray(leaf, leaf_spec.dtype)
        low, high = getattr(leaf_spec, "minimum", -np.inf), getattr(leaf_spec, "maximum", np.inf)
        if not np.all((low <= array) & (array <= high)):
            raise Mismatch(f"is {array}; expected values from {low} to {high}.", path)
