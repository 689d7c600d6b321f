"""The base classes of an agent in PyTorch, JAX or any other framework."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

import tree

from berus.adders import Adder, ItemList, NStepTransitionAdder
from berus.agents.definition import AgentDefinition
from berus.agents.experience import Experience, ReplayConfig, Replayed
from berus.agents.policy import Situation, import_name
from berus.core import Learner
from berus.errors import UsageError
from berus.replay import BatchIterator, Table
from berus.replay.base import Writer
from berus.types import NestedArray

__all__ = ["ActorCore", "AgentBuilder"]


class ActorCore(abc.ABC):
    """The part of an actor that chooses actions. berus feeds the adders and brings the weights."""

    @abc.abstractmethod
    def set_variables(self, variables: Any) -> None:
        """Takes what the learner's `get_variables(["policy"])` has at index 0."""

    @abc.abstractmethod
    def act(self, observation: NestedArray, situation: Situation) -> Any:
        """The actions for a batch of observations, or a `Decision` with a state or extras too.

        It gets NumPy arrays, and may return those of any framework. It must not explore if
        `situation.evaluation` is true.
        """

    def initial_state(self) -> NestedArray:
        """The recurrent state at an episode's start, with a batch axis of 1."""
        return ()

    def save(self) -> Any:
        """What outlasts an episode and is not the learner's, such as visit counts."""
        return None

    def restore(self, state: Any) -> None:  # noqa: B027
        """Takes back what `save` gave."""


class AgentBuilder(AgentDefinition):
    """An agent as its tables, adder, actor and learner. It never loads TensorFlow.

    Define `make_actor` and `make_learner`. `self.spec` and `self.config` are there for them. By
    default, n-step transitions go to one table, as the options of `ReplayConfig` say. Each process
    of a run has a builder of its own, and makes only the parts that it needs.
    """

    Config: ClassVar[type] = ReplayConfig
    uses_tensorflow = False
    supports_teams = False
    qualified_name: ClassVar[str] = f"{__name__}:AgentBuilder"
    """The text "module:Class", by which a policy file names the builder."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.qualified_name = f"{import_name(cls.__module__)}:{cls.__qualname__}"

    def make_replay_tables(self) -> Sequence[Table]:
        """The learner's batches come from the first. Each needs a signature of fixed shapes."""
        return [self.config.table(NStepTransitionAdder.item_spec(self.spec))]

    def make_adder(self, replay: Any) -> Adder:
        """An adder for one environment. Unless it has `priority_fns`, it writes to every table."""
        return Replayed.transitions(self.spec, self.config).adder(replay)

    def make_actor(self) -> ActorCore:
        """What acts, in training and in evaluation. It gets its weights before it first acts."""
        raise UsageError(f"{type(self).__name__} does not define make_actor().")

    def make_learner(self, batches: BatchIterator, seed: int) -> Learner:
        """A learner whose `step` takes `next(batches)` once, and may return a `Loss`.

        `batches.to(device)` says where they are to go. `seed` is for a JAX key or a generator of
        your own: the global ones of Python, NumPy and PyTorch are seeded already.
        """
        raise UsageError(f"{type(self).__name__} does not define make_learner(batches, seed).")

    def experience(self) -> Experience | None:
        """The tables and the adder. An on-policy agent returns `Rollouts` in their place."""
        if not isinstance(self.config, ReplayConfig):
            raise UsageError(
                f"{type(self).__name__} learns from a table, so its Config must be a subclass of "
                "berus.agents.ReplayConfig. For an on-policy agent, have experience() return "
                "Rollouts."
            )
        tables = self.make_replay_tables()
        is_list = isinstance(tables, Sequence) and all(isinstance(x, Table) for x in tables)
        if not is_list or not tables or tables[0].signature is None:
            raise UsageError(
                f"{type(self).__name__}.make_replay_tables must return a list of berus.replay."
                "Table, and the first needs a signature, such as its adder's item_spec."
            )
        if any(None in leaf.shape for leaf in tree.flatten(tables[0].signature)):
            raise UsageError(
                f"The items of table {tables[0].name!r} need fixed shapes. Give its signature a "
                "sequence_length, and have the adder pad its items to that."
            )
        if self.config.priority_exponent and tables[0].sampler != "prioritized":
            raise UsageError(
                f"priority_exponent is {self.config.priority_exponent}, but table "
                f"{tables[0].name!r} is not prioritised. Make it with self.config.table(signature)."
            )
        self.make_adder(probe := _AdderProbe())
        return Replayed(
            self.make_adder,
            tables[0].signature,
            self.config,
            steps_per_item=probe.steps_per_item,
            tables=tables,
        )


class _AdderProbe(ItemList):
    """Learns from an adder how many steps it takes for an item."""

    steps_per_item = 1

    def make_writer(self, *, max_in_flight_items: int, rows_per_item: int) -> Writer:
        self.steps_per_item = rows_per_item
        return super().make_writer(max_in_flight_items=0, rows_per_item=rows_per_item)
