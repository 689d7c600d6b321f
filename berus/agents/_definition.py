"""What an algorithm says about itself. The machinery does the rest."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from berus.specs import EnvironmentSpec
from berus.types import NestedTensor

if TYPE_CHECKING:
    from berus.agents._experience import Experience
    from berus.agents._policy import Policy

Tensor: TypeAlias = Any


class Noise(Protocol):
    """Random float32 tensors, drawn anew at each step from the run's own generator."""

    def uniform(self, shape: Sequence[int]) -> Tensor: ...

    def normal(self, shape: Sequence[int]) -> Tensor: ...


@dataclasses.dataclass(frozen=True)
class Situation:
    """What `act` may depend on besides the observation."""

    state: NestedTensor
    """What the previous `Decision` of this episode passed on, or else `initial_state`."""
    steps: Tensor
    """The environment steps of training so far, as a float32 scalar."""
    noise: Noise
    evaluation: bool
    """True when the policy is being judged, and so should not explore."""
    reward: Tensor = None
    """[B]: the previous step's reward, and 0 at an episode's start. None for nested rewards."""
    place: Any = 0.5
    """[B], or a number: where each environment stands among all those of all actors, from 0 to 1.
    One that is alone stands at 0.5."""


class Decision(NamedTuple):
    """What `act` returns. Every leaf has a leading batch axis."""

    action: NestedTensor
    state: NestedTensor = ()
    extras: NestedTensor = ()
    """Stored with the step."""


class Loss(NamedTuple):
    value: Tensor
    """One loss per item, [B], which is averaged with any importance weights; or a scalar."""
    priorities: Tensor = None
    """New priorities for the items, [B]. They are used if the table is prioritised."""
    metrics: Mapping[str, Tensor] = {}
    """Further tensors whose means are logged."""


@dataclasses.dataclass(frozen=True)
class Objective:
    """A loss, and how to descend it."""

    name: str
    loss: Callable[[NestedTensor, Tensor], Loss]
    """Takes a batch, and a seed for `tf.random.stateless_*`."""
    variables: Sequence[Any]
    optimizer: Any
    """A Sonnet optimiser."""
    _: dataclasses.KW_ONLY
    period: int = 1
    """It is descended on every `period`-th update."""
    max_gradient_norm: float | None = None


@dataclasses.dataclass(frozen=True)
class Update:
    """A change that uses no gradient, made after the objectives on every `period`-th update."""

    apply: Callable[[NestedTensor, Tensor], None]
    """Takes the batch and a seed, as a loss does."""
    _: dataclasses.KW_ONLY
    period: int = 1
    batch_size: int | None = None
    """Gives it a batch of its own from replay. It then waits for the end of the fused call."""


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
    """What it takes: a `DiscreteArray`, a bounded array of integers or of floats, any other."""
    nested_rewards: ClassVar[bool] = False
    """Whether the reward and the discount may be more than one number each."""
    sends_gradients: ClassVar[bool] = False
    """Lets an agent with `Rollouts` have several actors. Each sends the learner its gradients."""
    _places: Any = 0.5
    _joins_teams: ClassVar[bool] = True
    """Whether its policy keeps to legal actions, and can leave some environments idle."""

    def __init__(self, spec: EnvironmentSpec, config: Any) -> None:
        """In `spec`, observations that were float64, rewards and discounts are float32."""
        self.spec = spec
        self.config = config

    def expect_environments(self, count: int) -> None:
        """Called once after `__init__`, to make any `networks.PerEnvironment` variables."""

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """Chooses an action for each of a batch of observations."""
        raise NotImplementedError(f"{type(self).__name__} does not define act().")

    def initial_state(self, noise: Noise) -> NestedTensor:
        """The state at an episode's start, with a batch axis of 1."""
        return ()

    def experience(self) -> "Experience | None":
        """How steps are stored and turned into batches; None for an agent that does not learn."""
        return None

    def prepare(self, batch: NestedTensor, seed: Tensor) -> NestedTensor:
        """Optionally turns a batch into several, along a new first axis. Each gets one update."""
        return None

    def objectives(self) -> Sequence[Objective]:
        """The losses that an update descends, in order."""
        return ()

    def updates(self) -> Sequence[Update]:
        return ()

    def finish(self, batch: NestedTensor, seed: Tensor) -> None:
        """Called with the batch that `prepare` was given, after all the updates on it."""

    @classmethod
    def _prepare_framework(cls, seed: int) -> None:
        """Called before each agent is built."""
        import tensorflow as tf

        from berus.agents._xla import free_unused_programs

        free_unused_programs()
        tf.random.set_seed(seed)  # It also drops the kernels of the programs just freed.

    def _read_weights(self) -> Mapping[str, Sequence[Any]]:
        from berus.agents import _variables

        return _variables.read(_variables.attribute_variables(self))

    def _assign_weights(self, values: Mapping[str, Sequence[Any]]) -> None:
        from berus.agents import _variables

        _variables.assign(_variables.attribute_variables(self), values)

    def _policy(self, rng: np.random.Generator, count: int, *, evaluation: bool) -> "Policy":
        """What acts in `count` environments at once."""
        from berus.agents._traced_policy import TracedPolicy

        return TracedPolicy.of(self, rng, count, evaluation=evaluation)
