"""One step of a saved policy as one traced function, from named inputs to named outputs.

It does in TensorFlow what `LoadedPolicy` does in Python around the policy's own graph: it
normalises, makes the mask, and turns a choice among combinations into the environment's action.
"""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from berus.agents.policy import Noise, Tensor, spec_from_state
from berus.agents.runtime.graph_nodes import ancestors, nodes_of
from berus.agents.runtime.loaded_policy import LoadedPolicy, saved_parts
from berus.agents.runtime.saved_policy import actor_from
from berus.agents.runtime.trace import Trace
from berus.exporting.graphs import graphs_of
from berus.layout import ArraySpec, is_nest, keys_of, named_leaves, unpacker
from berus.masks import LEGAL_ACTIONS, field_of, with_legal_actions, without_legal_actions
from berus.specs import Array, BoundedArray
from berus.types import NestedSpec, NestedTensor
from berus.wrappers.saved_normalizers import Normalization

REWARD, NEXT = "reward", "next_"

_COARSEST = 0.01
"""In deviations. A normalised input is float64 if float32 would round it by more than this."""


class Step:
    """A policy's step for a batch of one.

    Attributes:
        observation: The spec of what the environment gives, with no batch axis.
        fields: The name of the input for each of its leaves.
        normalizations: By the name of an input, those that apply to it, in order.
        actions: The names of the outputs for the action's leaves.
        starts: By name, what Gymnasium adds to an input or an output that counts from 0 in berus.
        initial_state: By the name of its input, each part of the state that the action rests on.
        inputs: The specs of the fields, then of any reward, then of that state. Likewise `outputs`.
        trace: From those inputs, in that order, to those outputs.
        steps: How many the policy was trained for.
    """

    def __init__(self, file: Path, agent: Any, normalize: bool) -> None:
        self._parts = parts = saved_parts(file, agent, normalize)
        self._act, self._start = graphs_of(parts.saved)
        self.steps: int = parts.saved["steps"]
        policy = self.policy(np.random.default_rng(0))
        self._adapter = policy.adapter
        self.starts: dict[str, int] = {}
        self._read_observation(policy)
        self._read_state()

        leaves = dict(zip(self.fields, tree.flatten(self.observation), strict=True))
        if self._reads_reward:
            leaves[REWARD] = Array((), np.float32)
        specs = {name: ArraySpec.like(leaf).stacked(1) for name, leaf in leaves.items()}
        self.inputs = specs | {name: ArraySpec.like(x) for name, x in self.initial_state.items()}
        action = self._act.output_spec[0]
        if self._adapter.combined:
            action = spec_from_state(self._adapter.combined)
        self.actions = _names(action, "action")
        paths = [path for path, _ in named_leaves(action, "action")]
        self._note_starts(self.actions, paths)
        self.trace = Trace.of(self._step, list(self.inputs.values()))
        names = [*self.actions, *(NEXT + name for name in self.initial_state)]
        self.outputs = dict(zip(names, self.trace.output_spec, strict=True))

    def policy(self, rng: Any) -> LoadedPolicy:
        """The policy as berus runs it, with that source of noise."""
        return self._parts.load(actor_from(self._parts.saved, rng))

    def _read_observation(self, policy: LoadedPolicy) -> None:
        inner, mask = self._act.input_spec[0], self._adapter.mask or ""
        pairs = zip(tree.flatten(inner), self._act.bounds, strict=False)
        spec = unpacker(inner)([_unbatched(leaf, *bounds) for leaf, bounds in pairs])
        self._adds_mask = bool(mask) and field_of(without_legal_actions(spec), mask) is not None
        if mask:
            flags = Array([sum(self._adapter.counts)], bool)
            spec = without_legal_actions(spec) if self._adds_mask else {**spec, mask: flags}

        self.fields = _names(spec, "observation", bare=True)
        leaves = tree.flatten(spec)
        normalized = without_legal_actions(spec) if policy.splits_mask else spec
        paths = {id(leaf): path for path, leaf in named_leaves(normalized, "observation")}
        by_path = self._parts.normalizers.by_path(normalized)
        self._note_starts(self.fields, [paths.get(id(leaf), "") for leaf in leaves])
        self.normalizations: dict[str, list[Normalization]] = {}
        for position, (name, leaf) in enumerate(zip(self.fields, leaves, strict=True)):
            if own := by_path.get(paths.get(id(leaf), "")):
                self.normalizations[name], first = own, own[0]
                rounding = np.finfo(np.float32).eps * abs(first.mean) / first.deviation
                dtype = np.float64 if np.any(rounding > _COARSEST) else np.float32
                leaves[position] = Array(leaf.shape, dtype)
        self.observation = unpacker(spec)(leaves)

    def _note_starts(self, names: Sequence[str], paths: Sequence[str]) -> None:
        stored, pairs = self._parts.saved.get("starts", {}), zip(names, paths, strict=True)
        self.starts |= {name: stored[path] for name, path in pairs if path in stored}

    def _read_state(self) -> None:
        """Finds which parts of the state reach an action, now or at a later step."""
        act, nodes = self._act, nodes_of(self._act.graph_def)
        observation, state, _, *reward = act.input_spec
        first, actions = len(tree.flatten(observation)), len(tree.flatten(act.output_spec[0]))
        specs = tree.flatten(state)
        self._kept: list[int] = []
        while True:
            outputs = [*range(actions), *(actions + i for i in self._kept)]
            read = ancestors(nodes, [act.output_names[i] for i in outputs])
            is_read = [name in read for name in act.argument_names[first:]]
            kept = [i for i, leaf in enumerate(specs) if is_read[i] and math.prod(leaf.shape)]
            if kept == self._kept:
                break
            self._kept = kept
        self._reads_reward = bool(reward) and is_read[len(specs) + 1]
        draws = [tf.constant(typical_noise(*draw)) for draw in self._start.draws]
        self._first_state = [x.numpy() for x in self._start.function(*draws) or ()]
        names = ["state"] * len(specs) if len(kept) == 1 else _names(state, "state")
        self.initial_state = {names[i]: self._first_state[i] for i in kept}

    def _step(self, leaves: Sequence[Tensor], noise: Noise) -> list[Tensor]:
        act, inputs = self._act, dict(zip(self.inputs, leaves, strict=True))
        inputs |= {name: inputs[name] - n for name, n in self.starts.items() if name in inputs}
        for name, normalizations in self.normalizations.items():
            for mean, deviation, clip in normalizations:
                high = mean.astype(self.inputs[name].dtype)  # Its rounding error is taken off too.
                scaled = (inputs[name] - high - (mean - high)) / deviation
                inputs[name] = tf.clip_by_value(scaled, -clip, clip)
        observation = unpacker(self.observation)([inputs[name] for name in self.fields])
        if self._adapter.mask:
            observation = with_legal_actions(observation, self._legal(observation))

        state = dict(enumerate(self._first_state))
        state.update(zip(self._kept, map(inputs.get, self.initial_state), strict=True))
        given = [*tree.flatten(observation), *state.values(), float(self.steps)]
        given.append(inputs.get(REWARD, [0.0]))
        pairs = zip(given, tree.flatten(act.input_spec), strict=False)
        arguments = [tf.cast(x, spec.dtype) for x, spec in pairs]
        arguments += [getattr(noise, distribution)(shape) for distribution, shape in act.draws]
        action, next_state, _ = unpacker(act.output_spec)(act.function(*arguments))
        pairs = zip(self.actions, self._outer(action), strict=True)
        actions = [x + self.starts[name] if name in self.starts else x for name, x in pairs]
        return [*actions, *(tree.flatten(next_state)[i] for i in self._kept)]

    def _legal(self, observation: NestedTensor) -> Tensor:
        """As `Adapter.observation` makes it."""
        adapter = self._adapter
        leaves = tree.flatten(field_of(observation, adapter.mask or LEGAL_ACTIONS))
        legal = tf.concat([tf.reshape(tf.cast(x, tf.bool), [1, -1]) for x in leaves], axis=1)
        if not adapter.combined:
            return legal
        combinations = tf.ones([1, 1], tf.bool)
        for flags in tf.split(legal, list(adapter.counts), axis=1):
            flags |= ~tf.reduce_any(flags, axis=1, keepdims=True)
            combinations = tf.reshape(combinations[:, :, None] & flags[:, None], [1, -1])
        return combinations

    def _outer(self, action: NestedTensor) -> list[Tensor]:
        """The leaves of the environment's action."""
        adapter = self._adapter
        if not adapter.combined:
            return list(tree.flatten(action))
        rows = [tree.flatten(adapter.outer_action(i)) for i in range(math.prod(adapter.counts))]
        return [tf.gather(np.stack(column), action) for column in zip(*rows, strict=True)]


def typical_noise(distribution: str, shape: Sequence[int]) -> Any:
    """The one draw that stands for all: the distribution's median."""
    return np.full(shape, 0.5 if distribution == "uniform" else 0, np.float32)


def _unbatched(leaf: ArraySpec, low: Any, high: Any) -> Any:
    if np.all(np.isinf(low)) and np.all(np.isinf(high)):
        return Array(leaf.shape[1:], leaf.dtype)
    return BoundedArray(leaf.shape[1:], leaf.dtype, low, high)


def _names(nest: NestedSpec, root: str, *, bare: bool = False) -> list[str]:
    """A different identifier for each leaf: its keys after `root`, or with `bare` if need be."""
    names: list[str] = []
    for keys in _keys(nest):
        name = re.sub(r"\W", "_", "_".join(map(str, keys)), flags=re.ASCII)
        is_reserved = re.match(rf"$|[\d_]|{REWARD}$|(action|({NEXT})?state)($|_(?!mask$))", name)
        if not bare or is_reserved:
            name = f"{root}_{name}" if keys else root
        spares = (f"{name}_{i}" for i in itertools.count(2))
        names.append(next(x for x in itertools.chain([name], spares) if x not in names))
    return names


def _keys(nest: Any) -> list[tuple[Any, ...]]:
    if not is_nest(nest):
        return [()]
    labels = keys_of(nest) if isinstance(nest, Mapping) else getattr(nest, "_fields", keys_of(nest))
    pairs = zip(labels, keys_of(nest), strict=True)
    return [(label, *rest) for label, key in pairs for rest in _keys(nest[key])]
