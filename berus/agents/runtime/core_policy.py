"""Runs a builder's `ActorCore` in several environments: batches, recurrent states and extras."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import dm_env
import numpy as np
import tree

from berus.agents.builder import ActorCore, AgentBuilder
from berus.agents.policy import Decision, Policy, PolicyContext, Situation
from berus.agents.runtime.encoded_states import with_generators_of
from berus.agents.runtime.state_codec import StateCodec
from berus.errors import Mismatch, UsageError
from berus.finite import first_fault, is_finite
from berus.layout import Layout, is_nest, named_leaves
from berus.seeding import OwnGlobals
from berus.tensors import as_array
from berus.types import NestedArray


class NumpyNoise:
    """`Situation.noise` for an `ActorCore`: NumPy values from the run's own generator."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def uniform(self, shape: Sequence[int]) -> Any:
        return self._rng.random(shape, np.float32)

    def normal(self, shape: Sequence[int]) -> Any:
        return self._rng.standard_normal(shape, np.float32)

    def seed(self) -> int:
        """A new seed, as for `jax.random.key`."""
        return int(self._rng.integers(2**31))


class CorePolicy(Policy):
    """Acts with the weights that `variables` gives, which it asks for after each `refresh`."""

    def __init__(
        self,
        builder: AgentBuilder,
        context: PolicyContext,
        variables: Callable[[], Any],
        generators: OwnGlobals,
    ) -> None:
        self._variables, self._generators, self._context = variables, generators, context
        self._core = core = generators.make(builder.make_actor)
        if not all(hasattr(core, name) for name in ("act", "set_variables", "initial_state")):
            raise UsageError(
                f"{type(builder).__name__}.make_actor returned a {type(core).__name__}; expected a "
                f"berus.agents.{ActorCore.__name__}."
            )
        self._name, self._noise = type(core).__name__, NumpyNoise(context.rng)
        self._codec = StateCodec(f"{self._name}.save()", core.save)
        self._observations = Layout.of_spec(builder.spec.observations)
        self._actions = Layout.of_spec(builder.spec.actions)
        self._idle = self._observations.pack(self._observations.zeros())
        count = context.num_environments
        self._rewards = None if builder.nested_rewards else np.zeros(count, np.float32)
        self._extras: list[NestedArray] = [()] * count
        self._states: list[NestedArray] = [()] * count
        self._is_stale = True
        self._starting = set(range(count))
        """Their states are made when they first act, since those may depend on the weights."""

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        try:
            rows = [self._idle if x is None else self._observations.pack(x) for x in observations]
        except Mismatch as error:
            raise error.within("observation") from None
        columns = zip(zip(*rows, strict=True), self._observations.leaves, strict=True)
        batch = self._observations.unpack([np.array(x, spec.dtype) for x, spec in columns])
        with self._generators:
            decision = self._decide(batch, steps)
        if not isinstance(decision, Decision):
            decision = Decision(decision)
        actions, states, extras = (self._rows(*part) for part in decision._asdict().items())
        for index, observation in enumerate(observations):
            if observation is not None:
                self._states[index], self._extras[index] = states[index], extras[index]
        return [self._checked(action, steps) for action in actions]

    def extras(self, index: int) -> NestedArray:
        return self._extras[index]

    def reset(self, index: int) -> None:
        self._starting.add(index)
        if self._rewards is not None:
            self._rewards[index] = 0

    def observe(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        if self._rewards is not None:
            self._rewards[index] = next_timestep.reward

    def refresh(self, values: Sequence[Any] = ()) -> None:
        self._is_stale = True

    def save(self) -> dict[str, Any]:
        state = self._core.save()
        return {} if state is None else {"actor": self._codec.encode(state)}

    def restore(self, state: Any) -> None:
        if "actor" in state:
            self._core.restore(self._codec.decode(state["actor"]))

    def take_over(self, state: Any) -> None:
        self.restore(with_generators_of(self.save(), state))

    def _decide(self, batch: NestedArray, steps: int) -> Any:
        if self._is_stale:
            self._core.set_variables(self._variables())
            self._is_stale = False
        while self._starting:
            [state] = self._rows("initial state", self._core.initial_state(), 1)
            self._states[self._starting.pop()] = state
        state = self._states[0]
        if type(state) is not tuple or state:
            state = tree.map_structure(lambda *rows: np.stack(rows), *self._states)
        evaluation, place = self._context.evaluation, self._context.place
        rewards = copy.copy(self._rewards)
        return self._core.act(
            batch, Situation(state, steps, self._noise, evaluation, rewards, place)
        )

    def _rows(self, name: str, batch: Any, count: int | None = None) -> list[NestedArray]:
        """A nest with a batch axis, as a NumPy nest for each environment."""
        count = count or self._context.num_environments
        if type(batch) is tuple and not batch:
            return [()] * count
        if type(batch) is list and name == "action" and not is_nest(self._actions.spec):
            batch = np.array(list(map(as_array, batch)))
        arrays = tree.map_structure(as_array, batch) if is_nest(batch) else as_array(batch)
        for path, array in named_leaves(arrays, name):
            if array.shape[:1] != (count,):
                raise UsageError(
                    f"{self._name}'s {path} has shape {array.shape}, but it needs a leading batch "
                    f"axis of {count}."
                )
        if not is_nest(arrays):
            return list(arrays.copy())
        return [tree.map_structure(lambda x: x[i].copy(), arrays) for i in range(count)]  # noqa: B023

    def _checked(self, action: NestedArray, steps: int) -> NestedArray:
        """With the spec's dtypes. PyTorch's `argmax`, for one, gives int64."""
        if not is_finite(action):
            fault = first_fault("action", action)
            raise FloatingPointError(f"{self._name}'s {fault} after {steps:,} steps of training.")
        try:
            return self._actions.arrays(self._actions.pack(action))
        except Mismatch as error:
            raise UsageError(f"{self._name}'s {error.within('action')}") from None
