"""The policy that a definition's `act` describes."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

import dm_env
import numpy as np
import tensorflow as tf
import tree

from berus.agents.policy import Decision, Noise, PolicyContext, Situation
from berus.agents.runtime.inference import InferencePolicy
from berus.agents.runtime.trace import Trace, batched
from berus.layout import ArraySpec, Layout, Mismatch, named_leaves, unpacker
from berus.specs import BoundedArray, EnvironmentSpec
from berus.types import NestedArray, NestedSpec, NestedTensor

_FLOAT = ArraySpec((), np.dtype(np.float32))
_STEPS = BoundedArray((), np.float32, 0, 1e7)
"""The range over which the NumPy graph is checked. A run may go beyond it."""
_NO_STEPS = np.float32(0)


class Acting(Protocol):
    """The part of an `AgentDefinition` that is traced."""

    nested_rewards: ClassVar[bool]
    spec: EnvironmentSpec

    def act(self, observation: NestedTensor, situation: Situation) -> Decision: ...

    def initial_state(self, noise: Noise) -> NestedTensor: ...


class TracedPolicy(InferencePolicy):
    def __init__(self, act: Trace, start: Trace, rng: np.random.Generator) -> None:
        """`act` maps (observation, state, steps) to a `Decision`; `start` gives a first state.

        `act` may take the previous reward as a fourth input.
        """
        super().__init__(rng)
        self._traces = act, start
        self._act = self._inference(act)
        self._start = self._inference(start) if tree.flatten(start.output_spec) else None
        observation, state, _, *reward = act.input_spec
        self._reward = [np.zeros(leaf.shape, leaf.dtype) for leaf in reward]
        self._observation = Layout.of_spec(tree.map_structure(ArraySpec.unstacked, observation))
        self._dtypes = [leaf.dtype for leaf in self._observation.leaves]
        spec = self._observation.spec
        self._plain_array = (spec.shape, spec.dtype) if isinstance(spec, ArraySpec) else None
        self._state: Sequence[Any] = [
            np.zeros(leaf.shape, leaf.dtype) for leaf in tree.flatten(state)
        ]
        self._state_paths = [path for path, _ in named_leaves(state)]
        self._reads_reward = bool(reward) and act.reads(len(tree.flatten(act.input_spec)) - 1)
        self._reads_steps = act.reads(len(self._observation.leaves) + len(self._state))
        action, _, extras = act.output_spec
        actions = len(tree.flatten(action))
        kept = actions + len(self._state)
        self._parts = slice(actions), slice(actions, kept), slice(kept, None)
        self._no_extras = extras
        self._unpack_action, self._unpack_extras = unpacker(action), unpacker(extras)
        self._extras: Sequence[Any] = ()

    @classmethod
    def of(cls, definition: Acting, context: PolicyContext) -> "TracedPolicy":
        return cls(*cls.trace(definition, context), context.rng)

    @staticmethod
    def trace(definition: Acting, context: PolicyContext) -> tuple[Trace, Trace]:
        _, count, evaluation, place = context

        def act(inputs: Any, noise: Noise) -> Decision:
            observation, state, steps, *reward = inputs
            situation = Situation(state, steps, noise, evaluation, next(iter(reward), None), place)
            decision = definition.act(observation, situation)
            if not isinstance(decision, Decision):
                raise TypeError(f"act returned a {type(decision).__name__}; expected a Decision.")
            return decision._replace(action=_as_spec(decision.action, definition.spec.actions))

        start = Trace.of(lambda _, noise: definition.initial_state(noise), ())
        state = tree.map_structure(ArraySpec.unstacked, start.output_spec)
        inputs = batched((definition.spec.observations, state), count)
        reward = () if definition.nested_rewards else (_FLOAT.stacked(count),)
        trace = Trace.of(act, (*inputs, _STEPS, *reward))
        if tree.flatten(trace.output_spec.state) != tree.flatten(inputs[1]):
            raise ValueError(
                f"act returned the state {trace.output_spec.state}, but it was given {inputs[1]}."
            )
        return trace, start

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> "TracedPolicy":
        return cls(Trace.load(saved["act"]), Trace.load(saved["start"]), rng)

    def clone(self, rng: np.random.Generator) -> "TracedPolicy":
        return TracedPolicy(*self._traces, rng)

    def export(self) -> dict[str, Any]:
        act, start = self._traces
        return {"act": act.export(), "start": start.export()}

    @property
    def on_numpy(self) -> bool:
        return self._act.on_numpy

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        if len(observations) == 1:
            return (self._unpack_action([leaf[0] for leaf in self._decide(observations, steps)]),)
        idle = [index for index, x in enumerate(observations) if x is None]
        stand_in = next(x for x in observations if x is not None)
        before = [*self._state, *self._extras]
        actions = self._decide([stand_in if x is None else x for x in observations], steps)
        if idle:
            kept = [*self._state, *self._extras]
            for place, old in enumerate(before):
                kept[place] = _with_entry(kept[place], idle, old[idle])
            self._state, self._extras = kept[: len(self._state)], kept[len(self._state) :]
        unpack = self._unpack_action
        return [unpack([leaf[i] for leaf in actions]) for i in range(len(observations))]

    def extras(self, index: int) -> NestedArray:
        if not self._extras:
            return self._no_extras
        return self._unpack_extras([leaf[index] for leaf in self._extras])

    def observe(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        if self._reads_reward:
            self._reward = [_with_entry(self._reward[0], index, next_timestep.reward)]

    def reset(self, index: int) -> None:
        if self._reads_reward:
            self._reward = [_with_entry(self._reward[0], index, 0)]
        if self._start is not None:
            pairs = zip(self._state, self._start([]), strict=True)
            self._state = [_with_entry(leaf, index, first[0]) for leaf, first in pairs]

    def _decide(self, observations: Sequence[NestedArray], steps: int) -> Sequence[Any]:
        """The leaves of a batch of actions. It keeps the new state and extras."""
        clock = np.float32(steps) if self._reads_steps else _NO_STEPS
        outputs = self._act([*self._batch(observations), *self._state, clock, *self._reward])
        actions, state, extras = self._parts
        self._state, self._extras = outputs[state], outputs[extras]
        return outputs[actions]

    def _batch(self, observations: Sequence[NestedArray]) -> list[Any]:
        first = observations[0]
        alone = len(observations) == 1 and type(first) is np.ndarray
        if alone and (first.shape, first.dtype) == self._plain_array:
            return [first[None].copy()]
        try:
            leaves = zip(*map(self._observation.pack, observations), strict=True)
            return list(map(np.array, leaves, self._dtypes))
        except Mismatch as error:
            raise error.within("observation") from None

    def _set_state(self, index: int, name: str, value: Any) -> None:
        """Changes one leaf of a state that is a dict."""
        place = self._state_paths.index(f"[{name!r}]")
        self._state = list(self._state)
        self._state[place] = _with_entry(self._state[place], index, value)


def _with_entry(array: Any, index: Any, value: Any) -> Any:
    """A changed copy. The array may be a constant of the graph, or extras that are still needed."""
    array = array.copy()
    array[index] = value
    return array


def _as_spec(action: Any, spec: NestedSpec) -> Any:
    """Casts a batch of actions to the environment's dtypes. With no spec, leaves it as it is."""
    if spec is None:
        return action
    leaves = []
    for (path, leaf_spec), leaf in zip(named_leaves(spec), tree.flatten(action), strict=True):
        if tuple(leaf.shape[1:]) != leaf_spec.shape:
            raise ValueError(
                f"act returned action{path} with shape {tuple(leaf.shape)}; expected a batch axis "
                f"and then {leaf_spec.shape}."
            )
        leaves.append(tf.cast(leaf, leaf_spec.dtype))
    return unpacker(spec)(leaves)
