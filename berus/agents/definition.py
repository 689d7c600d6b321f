"""The base class of every algorithm, and the types that its methods return."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from berus.agents.experience import Experience
from berus.agents.policy import Decision, Noise, Policy, PolicyContext, Situation, Tensor
from berus.agents.runtime import weights
from berus.specs import EnvironmentSpec
from berus.types import NestedSpec, NestedTensor

__all__ = [
    "AgentDefinition",
    "Decision",
    "Loss",
    "Noise",
    "NumpyDefinition",
    "Objective",
    "Situation",
    "Tensor",
    "Update",
]


class Loss(NamedTuple):
    """What a loss function returns."""

    value: Tensor
    """One loss per item, [B], which is averaged with any importance weights; or a scalar."""
    priorities: Tensor = None
    """New priorities for the items, [B]. They are used if the table is prioritised."""
    metrics: Mapping[str, Tensor] = {}
    """Further tensors whose means are logged."""


@dataclasses.dataclass(frozen=True)
class Objective:
    """A loss, and the optimiser that minimises it."""

    name: str
    loss: Callable[[NestedTensor, Tensor], Loss]
    """Takes a batch, and a seed for `tf.random.stateless_*`."""
    variables: Sequence[Any]
    optimizer: Any
    """A Sonnet optimiser."""
    _: dataclasses.KW_ONLY
    period: int = 1
    """The optimiser steps on every `period`-th update."""
    max_gradient_norm: float | None = None


@dataclasses.dataclass(frozen=True)
class Update:
    """A change that uses no gradient, made after the objectives on every `period`-th update."""

    apply: Callable[[NestedTensor, Tensor], None]
    """Takes the batch and a seed, as a loss does."""
    _: dataclasses.KW_ONLY
    period: int = 1
    batch_size: int | None = None
    """Samples a batch of this size for it, and runs it after the whole group of `fused_updates`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class NoOptions:
    pass


class AgentDefinition:
    """An algorithm: its networks, how it acts, what it stores, and how it learns.

    Build the networks in `__init__` and keep them as attributes, where checkpoints find them.
    `act`, `prepare`, the losses and the updates are traced once, without AutoGraph, so branch on
    tensors with `tf.where` or `tf.cond`. `make_agent` makes a running agent of a definition.
    """

    Config: ClassVar[type] = NoOptions
    """A frozen dataclass of the options. Each has a default, and a docstring below it."""
    action_kinds: ClassVar[Collection[str]] = ("discrete", "multi-discrete", "continuous", "other")
    """What it takes: a `DiscreteArray`, a bounded array of integers or of floats, or any other.
    "unbounded" floats and "nested" arrays of all these are others that can be named alone.
    With "discrete" alone, it gets a few discrete actions as one choice among their combinations."""
    obeys_masks: ClassVar[bool] = False
    """Whether it keeps to `legal_actions`. Only then is a mask put into that field for it."""
    nested_rewards: ClassVar[bool] = False
    """Whether the reward and the discount may be more than one number each."""
    needs_dataset: ClassVar[bool] = False
    """Whether it has nothing to learn from its own steps, so that a run needs `--dataset`."""
    sends_gradients: ClassVar[bool] = False
    """With `Rollouts` and several actors, each sends the learner its gradients, not its steps."""
    uses_tensorflow: ClassVar[bool] = True
    """Whether to load and seed TensorFlow for it. See `NumpyDefinition`."""
    supports_teams: ClassVar[bool] = True
    """Whether its policy keeps to legal actions, and can leave some environments idle."""

    def __init__(self, spec: EnvironmentSpec, config: Any) -> None:
        """In `spec`, observations that were float64, rewards and discounts are float32."""
        self.spec = spec
        self.config = config

    @classmethod
    def for_actions(cls, spec: NestedSpec) -> type["AgentDefinition"]:
        """The class that is run on that action spec. Override it to learn each kind differently."""
        return cls

    def expect_environments(self, count: int) -> None:
        """Called once after `__init__`, to make any `networks.PerEnvironment` variables."""

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """Chooses an action for each of a batch of observations."""
        raise NotImplementedError(f"{type(self).__name__} does not define act().")

    def initial_state(self, noise: Noise) -> NestedTensor:
        """The state at an episode's start, with a batch axis of 1."""
        return ()

    def experience(self) -> Experience | None:
        """How steps are stored and turned into batches; None for an agent that does not learn."""
        return None

    def prepare(self, batch: NestedTensor, seed: Tensor) -> NestedTensor:
        """Optionally turns a batch into several, along a new first axis. Each gets one update."""
        return None

    def objectives(self) -> Sequence[Objective]:
        """The losses that an update minimises, in order."""
        return ()

    def updates(self) -> Sequence[Update]:
        """The changes without a gradient, such as copies to a target network."""
        return ()

    def finish(self, batch: NestedTensor, seed: Tensor) -> None:
        """Called with the batch that `prepare` was given, after all the updates on it."""

    def make_policy(self, context: PolicyContext) -> Policy:
        """What acts: by default `act`, traced. Override it for a count table, a search or the like.

        It is called once for training, and then for evaluation. A `NumpyDefinition` makes a
        new evaluation policy whenever one is needed.
        """
        from berus.agents.traced_policy import TracedPolicy

        return TracedPolicy.of(self, context)

    def get_weights(self) -> Mapping[str, Sequence[Any]]:
        """Copies of all that the definition has learned, by the attribute that holds it."""
        return weights.get_weights(weights.find_weights(self))

    def set_weights(self, values: Mapping[str, Sequence[Any]]) -> None:
        """Takes back what `get_weights` gave."""
        weights.set_weights(weights.find_weights(self), values)


class NumpyDefinition(AgentDefinition):
    """The base of an agent that never loads TensorFlow. Its policy both acts and learns.

    Define `make_policy`. Keep what is learned in attributes that are NumPy arrays or dicts, and
    change those in place: checkpoints hold them, and nothing else of the definition. Saving or
    evaluating warns of anything learned that would be missed.
    """

    uses_tensorflow = False
    supports_teams = False

    def make_policy(self, context: PolicyContext) -> Policy:
        raise NotImplementedError(f"{type(self).__name__} does not define make_policy().")
