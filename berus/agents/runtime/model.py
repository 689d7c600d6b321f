"""The part of a running agent that depends on its framework: its weights, and what uses them."""

import abc
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from berus.agents.definition import AgentDefinition
from berus.agents.policy import Policy, PolicyContext
from berus.agents.runtime.buffers import Buffer
from berus.agents.runtime.messages import Progress
from berus.agents.runtime.unsaved_state import UnsavedStateCheck
from berus.agents.runtime.weights import find_weights, require_attributes
from berus.errors import unknown
from berus.fingerprint import is_berus_module
from berus.specs import EnvironmentSpec
from berus.types import NestedArray


class BufferLearner(Protocol):
    """Learns from a buffer. Its state is what the model's lacks, such as counters."""

    @property
    def updates_done(self) -> int: ...

    def learn_from(self, buffer: Buffer) -> Progress: ...

    def save(self) -> Any: ...

    def restore(self, state: Any) -> None: ...


class Model(abc.ABC):
    """Call `make_policy` once, before anything else."""

    definition: AgentDefinition
    holds_replay = False
    """Whether a user's code may keep the buffer's replay, which must then stay the same object."""

    @abc.abstractmethod
    def make_policy(self, context: PolicyContext) -> Policy:
        """The policy of training."""

    @abc.abstractmethod
    def make_follower(self, context: PolicyContext) -> Policy:
        """A further policy, to read recorded episodes with."""

    @abc.abstractmethod
    def make_learner(self, buffer: Buffer, seed: int) -> BufferLearner: ...

    @abc.abstractmethod
    def evaluation_policy(self) -> Policy:
        """A policy to `export` or `clone`."""

    @abc.abstractmethod
    def get_variables(self, names: Sequence[str]) -> list[NestedArray]: ...

    @abc.abstractmethod
    def save(self) -> Mapping[str, Any]:
        """A copy of all that it has learned, as plain data."""

    @abc.abstractmethod
    def restore(self, state: Mapping[str, Any]) -> None: ...

    def restore_weights(self, state: Mapping[str, Any]) -> None:
        """As `restore`, but for any optimiser or random state that `save` included."""
        self.restore(state)

    def share_with_workers(self, everything: bool) -> None:  # noqa: B027
        """Prepares for `publish` or `take`: of what acting needs, or of `everything`."""

    @abc.abstractmethod
    def publish(self) -> Sequence[Any]:
        """The weights, as plain data for another process's `take`."""

    @abc.abstractmethod
    def take(self, values: Sequence[Any]) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Releases what it holds besides memory."""


class DefinitionModel(Model):
    """Of a definition in TensorFlow, or a `NumpyDefinition`."""

    def __init__(
        self, kind: type[AgentDefinition], spec: EnvironmentSpec, config: Any, seed: int
    ) -> None:
        if kind.uses_tensorflow:
            _prepare_tensorflow(seed)
        self.definition = kind(spec, config)
        self._evaluation_policy: Policy | None = None
        self._unsaved_state: UnsavedStateCheck | None = None

    def make_policy(self, context: PolicyContext) -> Policy:
        self._policy = policy = self.definition.make_policy(context)
        self._published = policy.variables()
        self._watch_unsaved_state()
        return policy

    def make_follower(self, context: PolicyContext) -> Policy:
        return self.definition.make_policy(context)

    def make_learner(self, buffer: Buffer, seed: int) -> BufferLearner:
        from berus.agents.runtime.learner import CompiledLearner

        learner = CompiledLearner(self.definition, buffer.signature, seed, self._published)
        trained = [v for objective in learner.objectives for v in objective.variables]
        require_attributes(self.definition, [*self._policy.variables(), *trained])
        self._watch_unsaved_state()
        return learner

    def evaluation_policy(self) -> Policy:
        self._warn_of_unsaved_state()
        return self._policy_for_evaluation()

    def get_variables(self, names: Sequence[str]) -> list[NestedArray]:
        weights = self.definition.get_weights()
        if "policy" in names and "policy" not in weights and self.definition.uses_tensorflow:
            weights = {**weights, "policy": [v.numpy() for v in self._acting_variables()]}
        for name in names:
            if name not in weights:
                choices = {*weights, "policy"} if self.definition.uses_tensorflow else weights
                raise unknown("collection of variables", name, sorted(choices))
        return [list(weights[name]) for name in names]

    def save(self) -> Mapping[str, Any]:
        self._warn_of_unsaved_state()
        return self.definition.get_weights()

    def restore(self, state: Mapping[str, Any]) -> None:
        self.definition.set_weights(state)

    def share_with_workers(self, everything: bool) -> None:
        self._published = self._all_variables() if everything else self._acting_variables()

    def publish(self) -> Sequence[Any]:
        return [variable.numpy() for variable in self._published]

    def take(self, values: Sequence[Any]) -> None:
        for variable, value in zip(self._published, values, strict=True):
            variable.assign(np.array(value))  # The message's own arrays may be read-only.

    @functools.cached_property
    def scales(self) -> list[Any]:
        """The variables of each `SeenScale`."""
        from berus.networks import SeenScale

        return list(filter(SeenScale.owns, self._all_variables()))

    def _all_variables(self) -> list[Any]:
        """Each variable of the definition once, in an order that is the same in every process."""
        groups = find_weights(self.definition).values()
        return list({id(variable): variable for group in groups for variable in group}.values())

    def _acting_variables(self) -> list[Any]:
        acting = set(map(id, self._policy.variables()))
        return [variable for variable in self._all_variables() if id(variable) in acting]

    def _policy_for_evaluation(self) -> Policy:
        # A trace is slow to make and follows its variables. Other policies may hold stale copies.
        if self._evaluation_policy is None or not self.definition.uses_tensorflow:
            context = PolicyContext(np.random.default_rng(0), evaluation=True)
            self._evaluation_policy = self.definition.make_policy(context)
        return self._evaluation_policy

    def _watch_unsaved_state(self) -> None:
        """From now on. What making the policy or the learner has changed was not learned."""
        if not is_berus_module(type(self._policy).__module__):
            self._unsaved_state = UnsavedStateCheck(self.definition, self._policy)

    def _warn_of_unsaved_state(self) -> None:
        if self._unsaved_state is not None:
            self._unsaved_state.warn(self._policy_for_evaluation)


def _prepare_tensorflow(seed: int) -> None:
    import tensorflow as tf

    from berus.agents.runtime.xla import free_unused_programs

    free_unused_programs()
    tf.random.set_seed(seed)  # It also drops the kernels of the programs just freed.
