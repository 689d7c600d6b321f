"""Policies that run TensorFlow networks, with or without Python logic around them.

A call into TensorFlow costs far more than a small network does. So a function of the networks is
traced once, and its graph runs on NumPy at each step. There are two ways to build on that.

- Subclass `TracedPolicy` to keep the definition's `act`, and to give it values from Python, such
  as a count bonus, with `set_state`. `bsuite_specialist` and `agent57` do so.
- Subclass `InferencePolicy` to choose actions in Python, as the search of `mcts` does. Make a
  `Trace` of each function that it needs, and `bind` it to get an `Inference`, which runs it.

Either is returned from `AgentDefinition.make_policy`. An exported trace holds its graph and its
weights, so a saved policy needs the policy's class, but not the code of the networks.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

import dm_env
import numpy as np
import tensorflow as tf
import tree

from berus.agents.policy import Decision, Noise, Policy, PolicyContext, Situation
from berus.agents.runtime.inference import Inference
from berus.agents.runtime.trace import Trace, batched
from berus.errors import Mismatch
from berus.layout import ArraySpec, Layout, named_leaves, unpacker
from berus.specs import BoundedArray, EnvironmentSpec
from berus.types import NestedArray, NestedSpec, NestedTensor

__all__ = ["Inference", "InferencePolicy", "Trace", "TracedPolicy", "batched"]

_FLOAT = ArraySpec((), np.dtype(np.float32))
_STEPS = BoundedArray((), np.float32, 0, 1e7)
"""The range over which the NumPy graph is checked. A run may go beyond it."""
_NO_STEPS = np.float32(0)
_first = operator.itemgetter(0)


class InferencePolicy(Policy):
    """The base of a policy that runs traces. It keeps their weights up to date during training.

    A subclass defines `act`, `export` and `load`. It may also override `clone` to pass its traces
    on, since those that are exported and loaded again must be translated to NumPy again.

    Args:
        observation_spec: The spec of a batch of observations, as in a trace's `input_spec`.
        rng: The source of all its randomness, including the `Noise` of its traces.
    """

    def __init__(self, observation_spec: NestedSpec, rng: np.random.Generator) -> None:
        self.rng = rng
        self._inferences: list[Inference] = []
        self._variables: dict[int, Any] = {}
        spec = tree.map_structure(lambda leaf: ArraySpec.like(leaf).unstacked(), observation_spec)
        self._layout = Layout.of_spec(spec)
        self._dtypes = [leaf.dtype for leaf in self._layout.leaves]
        self._has_only_arrays = all(leaf.shape for leaf in self._layout.leaves)

    def bind(self, trace: Trace) -> Inference:
        """Returns what runs `trace` with this policy's weights and noise. Call it in `__init__`."""
        inference = Inference(trace, self.rng)
        self._inferences.append(inference)
        self._variables.update({id(variable): variable for variable in trace.variables})
        return inference

    def stack(self, observations: Sequence[NestedArray]) -> list[Any]:
        """Checks observations against the spec, and batches them as the leaves that a trace takes.

        The arrays are new, so the environment is free to change its own.
        """
        try:
            if len(observations) == 1 and self._has_only_arrays:
                return [leaf[None] for leaf in self._layout.pack(observations[0])]
            leaves = zip(*map(self._layout.pack, observations), strict=True)
            return list(map(np.array, leaves, self._dtypes))
        except Mismatch as error:
            raise error.within("observation") from None

    @property
    def on_numpy(self) -> bool:
        """Whether all its traces run on NumPy. The others run in TensorFlow, far more slowly."""
        return all(inference.on_numpy for inference in self._inferences)

    def variables(self) -> Sequence[Any]:
        return list(self._variables.values())

    def refresh(self, values: Sequence[Any] = ()) -> None:
        known = dict(zip(self._variables, values, strict=False))
        for inference in self._inferences:
            inference.refresh(known)


class Acting(Protocol):
    """The part of an `AgentDefinition` that is traced."""

    nested_rewards: ClassVar[bool]
    spec: EnvironmentSpec

    def act(self, observation: NestedTensor, situation: Situation) -> Decision: ...

    def initial_state(self, noise: Noise) -> NestedTensor: ...


class TracedPolicy(InferencePolicy):
    """Runs a definition's `act`, and carries each environment's recurrent state between steps.

    It is the default policy. A subclass that overrides `reset`, `act` or `observe` calls the
    inherited method too. If it has further arguments, it extends `export` and overrides `load`.

    Args:
        act: The first result of `TracedPolicy.trace`. It maps the observation, the state, the
            number of steps and, unless rewards are nested, the previous reward to a `Decision`.
            For a context that `follows`, it then also takes the recorded action.
        start: The second, which gives the state at an episode's start.
        rng: The source of all its randomness.

    Attributes:
        traces: `act` and `start`.
    """

    def __init__(self, act: Trace, start: Trace, rng: np.random.Generator) -> None:
        observation, state, _, *rest = act.input_spec
        reward, recorded = rest[:1], tree.flatten(rest[1:])
        super().__init__(observation, rng)
        self.traces = act, start
        self._act = self.bind(act)
        self._start = self.bind(start) if tree.flatten(start.output_spec) else None
        spec = self._layout.spec
        is_plain = isinstance(spec, ArraySpec) and self._act.copies_inputs
        self._usual = (spec.shape, spec.dtype) if is_plain else None
        """The shape and dtype of an observation that needs neither checks nor a copy."""

        # The state, the reward and the extras are kept as flat lists of [B, ...] arrays.
        self._state: Sequence[Any] = [np.zeros(x.shape, x.dtype) for x in tree.flatten(state)]
        self._reward = [np.zeros(x.shape, x.dtype) for x in reward]
        self._recorded = [np.zeros(x.shape, x.dtype) for x in recorded]
        self._extras: Sequence[Any] = ()
        paths = [path for path, _ in tree.flatten_with_path(state)]
        self._state_fields = {path[0]: i for i, path in enumerate(paths) if len(path) == 1}

        # An input that the graph never reads need not be kept up to date.
        self._reads_reward = bool(reward) and act.reads(len(tree.flatten(act.input_spec[:3])))
        self._reads_steps = act.reads(len(tree.flatten((observation, state))))

        action, _, extras = act.output_spec
        action_end = len(tree.flatten(action))
        state_end = action_end + len(self._state)
        self._outputs = slice(action_end), slice(action_end, state_end), slice(state_end, None)
        self._no_extras = extras
        self._unpack_action = unpacker(action)
        self._unpack_state = unpacker(state)
        self._unpack_extras = unpacker(extras)

    @classmethod
    def of(cls, definition: Acting, context: PolicyContext) -> "TracedPolicy":
        """The policy of a definition, from the arguments of its `make_policy`."""
        return cls(*cls.trace(definition, context), context.rng)

    @staticmethod
    def trace(definition: Acting, context: PolicyContext) -> tuple[Trace, Trace]:
        """Traces the definition's `act` and `initial_state`, for the constructor."""

        def act(inputs: Any, noise: Noise) -> Decision:
            observation, state, steps, *rest = inputs
            reward, recorded = [*rest, None, None][:2]
            options = context.evaluation, reward, context.place, recorded
            situation = Situation(state, steps, noise, *options)
            decision = definition.act(observation, situation)
            if not isinstance(decision, Decision):
                raise TypeError(f"act returned a {type(decision).__name__}; expected a Decision.")
            return decision._replace(action=_as_spec(decision.action, definition.spec.actions))

        count = context.num_environments
        start = Trace.of(lambda _, noise: definition.initial_state(noise), ())
        state = tree.map_structure(ArraySpec.unstacked, start.output_spec)
        inputs = batched((definition.spec.observations, state), count)
        rest = [] if definition.nested_rewards else [_FLOAT.stacked(count)]
        if rest and context.follows:
            rest.append(batched(definition.spec.actions, count))
        trace = Trace.of(act, (*inputs, _STEPS, *rest))
        if tree.flatten(trace.output_spec.state) != tree.flatten(inputs[1]):
            raise ValueError(
                f"act returned the state {trace.output_spec.state}, but it was given {inputs[1]}."
            )
        return trace, start

    def get_state(self, index: int) -> NestedArray:
        """A copy of the state that `act` gets next in that environment, with no batch axis."""
        return self._unpack_state([leaf[index].copy() for leaf in self._state])

    def set_state(self, index: int, field: str | int, value: Any) -> None:
        """Changes one array of the state that `act` gets next in that environment.

        Args:
            index: The environment.
            field: The array's key, name or position in a state that is a dict or a tuple.
            value: It has no batch axis, and is broadcast to the array's shape.
        """
        if (position := self._state_fields.get(field)) is None:
            raise ValueError(
                f"The state has no array {field!r} at its top level, only "
                f"{list(self._state_fields)}. Add it to what initial_state returns."
            )
        self._state = list(self._state)
        self._state[position] = _with_entry(self._state[position], index, value)

    def reset(self, index: int) -> None:
        if self._reads_reward:
            self._reward = [_with_entry(self._reward[0], index, 0)]
        if self._start is not None:
            pairs = zip(self._state, self._start([]), strict=True)
            self._state = [_with_entry(leaf, index, first[0]) for leaf, first in pairs]

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        if len(observations) == 1:
            return (self._unpack_action(list(map(_first, self._step(observations, steps)))),)
        # The batch has a fixed size. So an idle environment is given another's observation, and
        # gets its state and extras back afterwards.
        idle = [index for index, x in enumerate(observations) if x is None]
        filler = next(x for x in observations if x is not None)
        before = [*self._state, *self._extras]
        actions = self._step([filler if x is None else x for x in observations], steps)
        if idle:
            after = [*self._state, *self._extras]
            for position, old in enumerate(before):
                after[position] = _with_entry(after[position], idle, old[idle])
            self._state, self._extras = after[: len(self._state)], after[len(self._state) :]
        unpack = self._unpack_action
        return [unpack([leaf[i] for leaf in actions]) for i in range(len(observations))]

    def expect(self, index: int, action: NestedArray) -> None:
        pairs = zip(self._recorded, tree.flatten(action), strict=False)
        self._recorded = [_with_entry(batch, index, leaf) for batch, leaf in pairs]

    def observe(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        if self._reads_reward:
            self._reward = [_with_entry(self._reward[0], index, next_timestep.reward)]

    def extras(self, index: int) -> NestedArray:
        if not self._extras:
            return self._no_extras
        return self._unpack_extras([leaf[index] for leaf in self._extras])

    def export(self) -> dict[str, Any]:
        act, start = self.traces
        return {"act": act.export(), "start": start.export()}

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> "TracedPolicy":
        return cls(Trace.load(saved["act"]), Trace.load(saved["start"]), rng)

    def clone(self, rng: np.random.Generator) -> Policy:
        if type(self) is TracedPolicy:
            return TracedPolicy(*self.traces, rng)
        return super().clone(rng)  # Only its `export` and `load` know what a subclass adds.

    def _step(self, observations: Sequence[NestedArray], steps: int) -> Sequence[Any]:
        """Runs `act`, keeps the new state and extras, and returns the leaves of the actions."""
        first, count = observations[0], np.float32(steps) if self._reads_steps else _NO_STEPS
        is_array = len(observations) == 1 and type(first) is np.ndarray
        if is_array and (first.shape, first.dtype) == self._usual:
            leaves = [first[None]]
        else:
            leaves = self.stack(observations)
        outputs = self._act([*leaves, *self._state, count, *self._reward, *self._recorded])
        actions, state, extras = self._outputs
        self._state, self._extras = outputs[state], outputs[extras]
        return outputs[actions]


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
