"""The items that adders write."""

from typing import Any, NamedTuple, TypeAlias

__all__ = [
    "OLT",
    "MaskedStep",
    "MonteCarloTransition",
    "MultiAgentTransition",
    "NestedArray",
    "NestedSpec",
    "NestedTensor",
    "NextExtrasTransition",
    "Step",
    "Transition",
]

NestedArray: TypeAlias = Any
"""An array, or a nest of them: dicts, lists, tuples and named tuples, to any depth."""
NestedSpec: TypeAlias = Any
"""A spec, or a nest of them."""
NestedTensor: TypeAlias = Any
"""A tensor, or a nest of them."""


class OLT(NamedTuple):
    """An observation, which actions may be taken on it, and whether the agent has left.

    An agent acts if it has a legal action and has not left. Where the action is not one choice
    among several, `legal_actions` has a single flag.
    """

    observation: NestedArray
    legal_actions: NestedArray
    terminal: NestedArray


class Transition(NamedTuple):
    """One or more steps, from `observation` to `next_observation`."""

    observation: NestedArray
    action: NestedArray
    reward: NestedArray
    discount: NestedArray
    next_observation: NestedArray
    extras: NestedArray = ()


class NextExtrasTransition(NamedTuple):
    """A `Transition` with the extras that came with each of its two observations."""

    observation: NestedArray
    action: NestedArray
    reward: NestedArray
    discount: NestedArray
    next_observation: NestedArray
    extras: NestedArray
    next_extras: NestedArray


class MultiAgentTransition(NamedTuple):
    """A `Transition` of several agents. All fields but the extras are dicts by agent."""

    observation: NestedArray
    action: NestedArray
    reward: NestedArray
    discount: NestedArray
    next_observation: NestedArray
    extras: NestedArray
    next_extras: NestedArray
    """Empty, unless the adder has `use_next_extras`."""
    mask: NestedArray
    """False for an agent that did not act on `observation`. There is nothing to learn from it."""


class MonteCarloTransition(NamedTuple):
    """One step, the action that followed it, and its return to the end of the episode."""

    observation: NestedArray
    action: NestedArray
    reward: NestedArray
    discount: NestedArray
    next_observation: NestedArray
    next_action: NestedArray
    return_to_end: NestedArray
    extras: NestedArray = ()


class Step(NamedTuple):
    """An observation, the action taken on it, and the reward and discount that followed."""

    observation: NestedArray
    action: NestedArray
    reward: NestedArray
    discount: NestedArray
    start_of_episode: NestedArray
    extras: NestedArray = ()


class MaskedStep(NamedTuple):
    """A `Step` that says what each row is. `mask` holds `berus.adders.RowKind` values as int8."""

    observation: NestedArray
    action: NestedArray
    reward: NestedArray
    discount: NestedArray
    start_of_episode: NestedArray
    extras: NestedArray
    mask: NestedArray
