"""The model of an `AgentBuilder`, whose weights are wherever its own learner keeps them."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from berus.agents.builder import AgentBuilder
from berus.agents.policy import Policy, PolicyContext
from berus.agents.runtime.buffers import Buffer
from berus.agents.runtime.builder_arguments import load_arguments, save_arguments
from berus.agents.runtime.built_learner import BuiltLearner, Feed
from berus.agents.runtime.core_policy import CorePolicy
from berus.agents.runtime.encoded_states import for_fine_tuning
from berus.agents.runtime.model import Model
from berus.agents.runtime.own_state import OwnState
from berus.agents.runtime.state_codec import StateCodec
from berus.agents.runtime.weights import has_nan
from berus.core import Learner
from berus.errors import UsageError
from berus.replay import Replay, make_replay
from berus.replay.checkpointing import OwnTables
from berus.seeding import OwnGlobals
from berus.specs import EnvironmentSpec
from berus.types import NestedArray


class BuiltModel(Model):
    """It makes the learner only when that is needed.

    A process that only acts needs none, unless the weights hold classes or functions. Those are
    taken from a new learner's weights.
    """

    definition: AgentBuilder
    holds_replay = True

    def __init__(
        self, kind: type[AgentBuilder], spec: EnvironmentSpec, config: Any, seed: int
    ) -> None:
        if kind.sends_gradients:
            raise UsageError(f"{kind.__name__} is a builder, whose actors cannot send gradients.")
        self.generators = OwnGlobals(seed)
        self.definition = self.generators.make(lambda: kind(spec, config))
        self._seed, self._feed, self._tables = seed % 2**31, Feed(), OwnTables()
        self._variables_codec = StateCodec("get_variables(['policy'])[0]", self._own_variables)
        self._learns = False
        self._taken: Sequence[Any] = ()
        """The learner's weights, if that is in another process."""

    def make_policy(self, context: PolicyContext) -> Policy:
        self._policy = BuiltPolicy(self, context)
        return self._policy

    def make_follower(self, context: PolicyContext) -> Policy:
        return BuiltPolicy(self, context)

    def make_learner(self, buffer: Buffer, seed: int) -> BuiltLearner:
        self._feed.replay = self._tables.borrowed = buffer.replay
        self._learns = True
        return BuiltLearner(self._learner, self._feed, self._running, self._check_state)

    def evaluation_policy(self) -> Policy:
        return self._policy

    def variables(self, weights: Sequence[Any] = ()) -> Any:
        """What the actor's `set_variables` takes: the latest, or those of published `weights`."""
        weights = weights or self._taken
        return self._variables_codec.decode(weights[0]) if weights else self._own_variables()

    def get_variables(self, names: Sequence[str]) -> list[NestedArray]:
        return self._learner.get_variables(names)

    def save(self) -> Mapping[str, Any]:
        self.publish()
        learner, tables = self._own_state.encoded(), self._own_state.tables(copy=True)
        return {"learner": learner, "tables": tables, "generators": self.generators.save()}

    def restore(self, state: Mapping[str, Any]) -> None:
        with self.generators:
            self._own_state.restore(self._learner_part(state), state["tables"])
        self.generators.restore(state["generators"])

    def restore_weights(self, state: Mapping[str, Any]) -> None:
        merged = for_fine_tuning(self._learner_part(state), self._own_state.encoded(), "state")
        with self.generators:
            self._own_state.restore(merged)

    def publish(self) -> Sequence[Any]:
        if self._taken:
            return self._taken
        encoded = self._variables_codec.encode(self._own_variables())
        if has_nan(encoded):
            raise FloatingPointError("The variables of the policy hold NaN, so they are not saved.")
        return [encoded]

    def take(self, values: Sequence[Any]) -> None:
        self._taken = values

    def close(self) -> None:
        if (close := getattr(vars(self).get("_learner"), "close", None)) is not None:
            close()
        self._tables.close()

    @functools.cached_property
    def _learner(self) -> Learner:
        if not self._learns:
            with OwnTables():
                self._feed.replay = self._empty_replay()
        with self._tables:
            make = functools.partial(self.definition.make_learner, self._feed, self._seed)
            learner = self.generators.make(make)
        if not (hasattr(learner, "step") and hasattr(learner, "get_variables")):
            raise UsageError(
                f"{type(self.definition).__name__}.make_learner returned a "
                f"{type(learner).__name__}; expected a berus.Learner."
            )
        return learner

    @functools.cached_property
    def _own_state(self) -> OwnState:
        learner = self._learner
        for name in "save", "restore":
            if getattr(type(learner), name, getattr(Learner, name)) is getattr(Learner, name):
                raise UsageError(
                    f"To be checkpointed, {type(learner).__name__} needs save() and restore(state)."
                )
        return OwnState(learner, self._tables)

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        with self.generators, self._tables:
            yield

    def _own_variables(self) -> Any:
        values = self._learner.get_variables(["policy"])
        if not isinstance(values, list | tuple) or len(values) != 1:
            raise UsageError(
                f"{type(self._learner).__name__}.get_variables(['policy']) must return a list with "
                "one entry: whatever the actor's set_variables takes."
            )
        return values[0]

    def _check_state(self) -> None:
        """An optimiser makes its state in its first step. A fault there need not wait for long."""
        if "_own_state" in vars(self) and self._own_state.is_in_use:
            self._own_state.encoded()

    def _empty_replay(self) -> Replay | None:
        """For a learner that is made only for the classes in its weights."""
        tables = getattr(self.definition.experience(), "tables", None)
        if not isinstance(tables, list | tuple):
            return None
        return make_replay([dataclasses.replace(x, max_size=x.min_size) for x in tables])

    def _learner_part(self, state: Mapping[str, Any]) -> Any:
        if not state.keys() >= {"learner", "tables", "generators"}:
            raise UsageError(
                f"This is not a state that an agent like {type(self.definition).__name__} saved."
            )
        return state["learner"]


class BuiltPolicy(CorePolicy):
    """Its file has the weights, and what is needed to make the builder again."""

    def __init__(
        self, model: BuiltModel, context: PolicyContext, weights: Sequence[Any] = ()
    ) -> None:
        """With `weights`, which the model has published, it keeps to those."""
        self._model = model
        self.qualified_name = model.definition.qualified_name  # type: ignore[misc]
        variables, generators = functools.partial(model.variables, weights), model.generators
        if weights:
            generators = OwnGlobals(int(context.rng.integers(2**32)))
        super().__init__(model.definition, context, variables, generators)

    def export(self) -> dict[str, Any]:
        arguments = save_arguments(self._model.definition)
        return {**arguments, "weights": self._model.publish(), **self.save()}

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> Policy:
        """Beside what `export` gave, `saved` has the "builder" and any "given" options."""
        spec, config = load_arguments(saved["builder"], saved, saved["given"])
        model = BuiltModel(saved["builder"], spec, config, 0)
        model.definition.expect_environments(1)
        model.take(saved["weights"])
        return cls._for_evaluation(model, rng, saved)

    def clone(self, rng: np.random.Generator) -> Policy:
        return self._for_evaluation(self._model, rng, self.save())

    @classmethod
    def _for_evaluation(
        cls, model: BuiltModel, rng: np.random.Generator, state: Mapping[str, Any]
    ) -> Policy:
        policy = cls(model, PolicyContext(rng, evaluation=True), model.publish())
        policy.take_over(state)
        return policy
