"""Converts between an environment's observations and actions, and those of a definition."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dm_env
import numpy as np
import tree

from berus.agents.builder import AgentBuilder
from berus.agents.definition import AgentDefinition
from berus.agents.policy import spec_from_state, spec_to_state
from berus.agents.runtime.registry import takes_as_it_is
from berus.errors import Mismatch
from berus.layout import is_nest, keys_of, label, unpacker
from berus.masks import (
    ACTION_MASK,
    LEGAL_ACTIONS,
    by_entry,
    choice_counts,
    field_of,
    flat_mask,
    mask_name,
    with_legal_actions,
    without_legal_actions,
)
from berus.readings import LEFT_OUT, name_of, obeys_action_mask, reading_of
from berus.specs import Array, DiscreteArray, EnvironmentSpec
from berus.types import NestedArray, NestedSpec
from berus.wrappers import EnvironmentWrapper


@dataclasses.dataclass(frozen=True)
class Adapter:
    """Checks and converts values. It is plain data, so that a policy file can hold it."""

    paths: Sequence[str]
    """Those of the observation's fields, but for text."""
    text: Sequence[Sequence[Any]] = ()
    """The keys that lead to each text field in a dict, which is left out."""
    drops_mask: bool = False
    """Whether an added `legal_actions` is taken away again."""
    ranges: Sequence[tuple[Sequence[Any], str, Any, Any]] = ()
    """The keys, path, least and greatest value of each field that is read as one-hot."""
    mask: str | None = None
    """The field from which `legal_actions` is made, unless that can be used as it is."""
    counts: Sequence[int] = ()
    """The number of choices of each discrete entry of an action."""
    combined: Mapping[str, Any] | None = None
    """The action spec, if the definition chooses among the combinations of its entries."""

    @classmethod
    def of(cls, kind: type[AgentDefinition], spec: EnvironmentSpec) -> "Adapter":
        drops_mask = getattr(field_of(spec.observations, LEGAL_ACTIONS), "read_as", "") == LEFT_OUT
        if drops_mask:
            spec = spec._replace(observations=without_legal_actions(spec.observations))
        fields = list(_fields(spec.observations, (), "observation"))
        is_combined = not takes_as_it_is(kind, spec.actions)
        mask = mask_name(spec.observations, spec.actions)
        if mask == ACTION_MASK and not (kind.obeys_masks and obeys_action_mask(spec)):
            mask = None
        if mask == LEGAL_ACTIONS and not is_combined:
            is_flat = len(getattr(field_of(spec.observations, mask), "shape", ())) == 1
            mask = None if is_flat or not kind.obeys_masks else mask
        # An agent without networks may well have a use for text.
        has_networks = kind.uses_tensorflow or issubclass(kind, AgentBuilder)
        text = [f for f in fields if has_networks and _is_text_in_dict(spec, *f)]
        text = text if len(text) < len(fields) else []
        return cls(
            paths=[path for keys, path, _ in fields if keys not in [own for own, *_ in text]],
            text=[keys for keys, *_ in text],
            drops_mask=drops_mask,
            ranges=[
                (keys, path, _plain(leaf.minimum), _plain(leaf.maximum))
                for keys, path, leaf in fields
                if reading_of(leaf).one_hot
            ],
            mask=mask,
            counts=choice_counts(spec.actions),
            combined=spec_to_state(spec.actions) if is_combined else None,
        )

    @property
    def converts(self) -> bool:
        return bool(self.text or self.drops_mask or self.mask or self.combined)

    def inner_spec(self, spec: EnvironmentSpec) -> EnvironmentSpec:
        """The spec that the definition gets."""
        observations = self._kept(spec.observations)
        size = math.prod(self.counts) if self.combined else sum(self.counts)
        if self.mask:
            observations = with_legal_actions(observations, Array([size], bool, LEGAL_ACTIONS))
        actions = DiscreteArray(size, name="action") if self.combined else spec.actions
        return spec._replace(observations=observations, actions=actions)

    def check(self, observation: NestedArray) -> None:
        """Refuses a discrete value outside its spec, which a network would take for none at all."""
        for keys, path, low, high in self.ranges:
            try:
                value = functools.reduce(lambda nest, key: nest[key], keys, observation)
                outside = (value < low) | (value > high)
            except (LookupError, TypeError, ValueError):
                continue  # The policy names a wrong structure or shape.
            if outside is not False and outside is not np.False_ and np.any(outside):
                at = tuple(np.argwhere(outside)[0])
                found, *span = (
                    np.broadcast_to(x, np.shape(outside))[at] for x in (value, low, high)
                )
                raise Mismatch(
                    f"is {found}, but its values go from {span[0]} to {span[1]}. Mend the "
                    "environment, or declare a wider range.",
                    f"The environment's {path}{list(map(int, at)) or ''}",
                )

    def observation(self, observation: NestedArray) -> NestedArray:
        """As the definition gets it. None, for an idle environment, stays None."""
        if observation is None:
            return None
        observation = self._kept(observation)
        if not self.mask:
            return observation
        legal = flat_mask(field_of(observation, self.mask), sum(self.counts))
        if self.combined:
            legal = functools.reduce(np.logical_and.outer, by_entry(legal, self.counts)).ravel()
        return with_legal_actions(observation, legal)

    def save(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def timestep(self, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        """Checks and converts its observation."""
        self.check(timestep.observation)
        if not (self.text or self.drops_mask or self.mask):
            return timestep
        return timestep._replace(observation=self.observation(timestep.observation))

    def outer_action(self, action: NestedArray) -> NestedArray:
        """From the definition's action to the environment's."""
        if not self.combined:
            return action
        leaves, lows, unpack = self._combination
        entries = np.array(np.unravel_index(int(action), tuple(self.counts))) + lows
        parts = np.split(
            entries, np.cumsum([math.prod(leaf.shape) for leaf in leaves[:-1]], dtype=int)
        )
        pairs = zip(parts, leaves, strict=True)
        return unpack([part.reshape(leaf.shape).astype(leaf.dtype)[()] for part, leaf in pairs])

    def inner_action(self, action: NestedArray) -> NestedArray:
        """The inverse of `outer_action`."""
        if not self.combined:
            return action
        entries = np.concatenate([np.ravel(leaf) for leaf in tree.flatten(action)], dtype=np.int64)
        return np.int32(np.ravel_multi_index(entries - self._combination[1], tuple(self.counts)))

    def environments(self, environments: Sequence[dm_env.Environment]) -> Sequence[Any]:
        """For a policy that plans in copies of them."""
        return [_Simulator(own, self) for own in environments] if self.converts else environments

    def _kept(self, observation: Any) -> Any:
        if self.drops_mask:
            observation = without_legal_actions(observation)
        return functools.reduce(_without, self.text, observation)

    @functools.cached_property
    def _combination(self) -> tuple[list[Any], Any, Any]:
        spec = spec_from_state(self.combined or {})
        leaves = tree.flatten(spec)
        lows = [np.broadcast_to(leaf.minimum, leaf.shape).ravel() for leaf in leaves]
        return leaves, np.concatenate(lows, dtype=np.int64), unpacker(spec)


def single_precision(spec: EnvironmentSpec, scalar_rewards: bool) -> EnvironmentSpec:
    def narrowed(leaf: Any) -> Any:
        with np.errstate(over="ignore"):  # A bound beyond float32 becomes infinite.
            return leaf.replace(dtype=np.float32) if leaf.dtype == np.float64 else leaf

    def floats(leaf: Any) -> Any:
        return Array(() if scalar_rewards else leaf.shape, np.float32, leaf.name)

    return spec._replace(
        observations=tree.map_structure(narrowed, spec.observations),
        rewards=tree.map_structure(floats, spec.rewards),
        discounts=tree.map_structure(floats, spec.discounts),
    )


def with_scalars(timestep: dm_env.TimeStep) -> dm_env.TimeStep:
    """A reward or a discount of shape (1,) becomes its one number."""
    reward, discount = (x[0] if np.shape(x) == (1,) else x for x in timestep[1:3])
    return timestep._replace(reward=reward, discount=discount)


class _Simulator(EnvironmentWrapper):
    def __init__(self, environment: dm_env.Environment, adapter: Adapter) -> None:
        super().__init__(environment)
        self.adapter = adapter

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        return self.adapter.timestep(self.environment.step(self.adapter.outer_action(action)))


def _plain(bound: Any) -> Any:
    """Comparing with a Python number is far quicker than with an array of no axes."""
    return bound if bound.shape else int(bound)


def _fields(spec: NestedSpec, keys: tuple[Any, ...], path: str) -> Iterator[tuple[Any, str, Any]]:
    if not is_nest(spec):
        yield keys, path, spec
        return
    for key in keys_of(spec):
        yield from _fields(spec[key], (*keys, key), path + label(spec, key))


def _is_text_in_dict(spec: EnvironmentSpec, keys: Sequence[Any], path: str, leaf: Any) -> bool:
    nest = spec.observations
    for key in keys:
        if not isinstance(nest, Mapping):
            return False
        nest = nest[key]
    return bool(keys) and name_of(leaf) == "text"


def _without(nest: Any, keys: Sequence[Any]) -> Any:
    first, *rest = keys
    if rest:
        return {**nest, first: _without(nest[first], rest)}
    return {key: part for key, part in nest.items() if key != first}
