"""What chooses actions, for one environment or several at once."""

import abc
import copy
import dataclasses
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import dm_env
import numpy as np
import tree

from berus.layout import array_specs, spec_from_json, spec_to_json
from berus.masks import choice_counts, is_choice, legal_field, make_legal
from berus.specs import Array, BoundedArray
from berus.types import NestedArray, NestedSpec, NestedTensor

__all__ = [
    "Decision",
    "Noise",
    "Policy",
    "PolicyContext",
    "Situation",
    "Tensor",
    "choice_counts",
    "is_choice",
    "legal_field",
    "legal_indices",
    "make_legal",
    "random_argmax",
    "spec_from_state",
    "spec_to_state",
]

Tensor: TypeAlias = Any
"""A `tf.Tensor`, under a name that needs no import of TensorFlow."""


class Noise(Protocol):
    """Random float32 tensors, drawn anew at each step from the run's own generator."""

    def uniform(self, shape: Sequence[int]) -> Tensor: ...

    def normal(self, shape: Sequence[int]) -> Tensor: ...


@dataclasses.dataclass(frozen=True)
class Situation:
    """What `act` may depend on besides the observation. For an `ActorCore`, it is in NumPy."""

    state: NestedTensor
    """What the previous `Decision` of this episode passed on, or else `initial_state`."""
    steps: Tensor
    """The environment steps of training so far, as a float32 scalar."""
    noise: Noise
    evaluation: bool
    """True when the policy is being evaluated, and so should not explore."""
    reward: Tensor = None
    """[B]: the previous step's reward, and 0 at an episode's start. None for nested rewards."""
    place: Any = 0.5
    """[B], or a number: where each environment stands among all those of all actors, from 0 to 1.
    One that is alone stands at 0.5."""
    recorded: NestedTensor = None
    """While the policy reads a recorded episode to compute its extras, the action in it."""

    def taken(self, chosen: NestedTensor) -> NestedTensor:
        """The action that the state and the extras should go by: `recorded`, or else `chosen`."""
        return chosen if self.recorded is None else self.recorded


class Decision(NamedTuple):
    """What `act` returns. Every leaf has a leading batch axis."""

    action: NestedTensor
    state: NestedTensor = ()
    extras: NestedTensor = ()
    """Stored with the step."""


class PolicyContext(NamedTuple):
    """What a policy is made for."""

    rng: np.random.Generator
    """The source of all its randomness. Checkpoints hold its state."""
    num_environments: int = 1
    evaluation: bool = False
    """True for a policy that should neither explore nor learn."""
    place: Any = 0.5
    """As in `Situation`."""
    follows: bool = False
    """True for a policy that only reads recorded episodes. It is told each action by `expect`."""


class Policy(abc.ABC):
    """Chooses actions, and holds the state of each of its environments.

    Values going in and out have no batch axis. A subclass defines `act`, `export` and `load`.
    """

    qualified_name: ClassVar[str]
    """The text "module:Class", by which a policy file names its class."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.qualified_name = f"{import_name(cls.__module__)}:{cls.__qualname__}"

    @abc.abstractmethod
    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        """One action for each environment, after `steps` steps of training.

        In a team, an observation may be None. That environment's state and extras then stay.
        """

    @abc.abstractmethod
    def export(self) -> dict[str, Any]:
        """All that acting needs: arrays, numbers, text and bytes, in dicts, lists and tuples."""

    @classmethod
    @abc.abstractmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> "Policy":
        """The evaluation policy, for one environment, from what its `export` gave."""

    def clone(self, rng: np.random.Generator) -> "Policy":
        """The same policy with the present weights, a fresh state and another generator."""
        return self.load(copy.deepcopy(self.export()), rng)

    def extras(self, index: int) -> NestedArray:
        """What to store with that environment's latest action."""
        return ()

    def expect(self, index: int, action: NestedArray) -> None:  # noqa: B027
        """Takes note of the recorded action that will be taken in place of its next one."""

    def attach(self, environments: Sequence[dm_env.Environment]) -> None:  # noqa: B027
        """Takes note of the live environments, which it may copy but never step."""

    def reset(self, index: int) -> None:  # noqa: B027
        """Starts an episode in that environment."""

    def observe(  # noqa: B027
        self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep
    ) -> None:
        """Takes note of what that environment's latest action led to."""

    def save(self) -> dict[str, Any]:
        """What outlasts an episode, apart from the definition's weights, for a checkpoint."""
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        """Takes back what `save` gave."""

    def take_over(self, state: Mapping[str, Any]) -> None:
        """Takes what another policy's `save` gave, but goes on with its own random numbers."""
        self.restore(state)

    def variables(self) -> Sequence[Any]:
        """The TensorFlow variables that acting depends on."""
        return ()

    def refresh(self, values: Sequence[Any] = ()) -> None:  # noqa: B027
        """Takes up the current values of `variables`; faster if the caller already has them."""


def legal_indices(observation: NestedArray, count: int) -> Any:
    """Those of `count` discrete actions that may be taken; all, if the observation allows none."""
    legal = None if type(observation) is np.ndarray else legal_field(observation)
    return np.flatnonzero(legal) if legal is not None and np.any(legal) else np.arange(count)


def random_argmax(scores: Any, rng: np.random.Generator) -> int:
    """The index of the highest of a NumPy vector of scores. Ties are broken at random."""
    best = np.flatnonzero(scores == scores.max())
    return int(best[0] if len(best) == 1 else rng.choice(best))


def spec_to_state(spec: NestedSpec) -> dict[str, Any]:
    """A nest of specs, with their shapes, dtypes and bounds, in a form that `export` may hold."""
    bounds = [(x.minimum, x.maximum) if hasattr(x, "minimum") else None for x in tree.flatten(spec)]
    return {"spec": spec_to_json(array_specs(spec)), "bounds": bounds}


def spec_from_state(saved: Mapping[str, Any]) -> NestedSpec:
    """Undoes `spec_to_state`. A `DiscreteArray` comes back as a `BoundedArray`."""
    spec = spec_from_json(saved["spec"])
    leaves = [
        Array(x.shape, x.dtype) if bounds is None else BoundedArray(x.shape, x.dtype, *bounds)
        for x, bounds in zip(tree.flatten(spec), saved["bounds"], strict=True)
    ]
    return tree.unflatten_as(spec, leaves)


def import_name(name: str) -> str:
    """The name by which a module would be imported, also if it was run as a script or by path."""
    module = sys.modules.get(name)
    if (spec := getattr(module, "__spec__", None)) is not None:
        return str(spec.name)
    return Path(getattr(module, "__file__", None) or name).stem


def defined_subclasses(base: type) -> Iterator[type]:
    """Those that exist in this process, at any depth. Each class's own come oldest first."""
    kinds: list[type] = type.__subclasses__(base)
    for kind in kinds:
        yield kind
        yield from defined_subclasses(kind)
