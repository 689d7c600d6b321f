"""Assembles a definition into an agent that acts and learns in one process."""

import contextlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import dm_env
import numpy as np
import tree

from berus.agents.definition import AgentDefinition
from berus.agents.policy import Policy, PolicyContext
from berus.agents.runtime.buffers import (
    Buffer,
    make_buffer,
)
from berus.agents.runtime.checkpoint import Checkpoint, write_checkpoint
from berus.agents.runtime.registry import check_spec, load_definition
from berus.agents.runtime.saved_policy import PolicyActor, export_policy, write_policy
from berus.agents.runtime.weights import require_attributes
from berus.config import Count, Natural, checked, make_config
from berus.core import Actor
from berus.errors import UsageError
from berus.files import PathLike
from berus.finite import check_timestep
from berus.loops import VectorActor
from berus.machine import silence_tensorflow
from berus.replay import Replay, Table, check_backend, make_replay
from berus.specs import Array, EnvironmentSpec
from berus.types import NestedArray

if TYPE_CHECKING:
    from berus.agents.runtime.learner import CompiledLearner


def make_agent(
    definition: str | type[AgentDefinition],
    spec: EnvironmentSpec,
    config: Any = None,
    *,
    seed: int = 0,
    replay: str = "embedded",
    num_environments: int = 1,
    restore: PathLike | None = None,
) -> "DefinedAgent":
    """An actor that learns as `EnvironmentLoop` drives it. Close it, or use it in a `with`.

    Args:
        definition: A built-in agent's name, or an `AgentDefinition` subclass.
        spec: What `make_environment_spec` gives.
        config: A dict of options, or an instance of the definition's `Config`.
        seed: Fixes the whole run on the embedded table. It also sets TensorFlow's global seed,
            which is where Sonnet's initialisers draw from.
        replay: "embedded" or "reverb".
        num_environments: Above 1, the agent is for a `VectorLoop` over that many.
        restore: A folder that `save_checkpoint` wrote, for the same definition and config.
    """
    kind = definition_of(definition)
    checkpoint = None if restore is None else Checkpoint.read(restore)
    return DefinedAgent(kind, spec, config, seed, replay, num_environments, checkpoint)


def definition_of(definition: str | type[AgentDefinition]) -> type[AgentDefinition]:
    silence_tensorflow()
    kind = load_definition(definition) if isinstance(definition, str) else definition
    if not inspect.isclass(kind) or not issubclass(kind, AgentDefinition):
        raise UsageError(f"{definition!r} is neither an agent's name nor an AgentDefinition class.")
    return kind


class DefinedAgent(Actor, VectorActor):
    """A running definition. `make_agent` makes one."""

    def __init__(
        self,
        kind: type[AgentDefinition],
        spec: EnvironmentSpec,
        config: Any,
        seed: int,
        backend: str,
        count: int,
        checkpoint: Checkpoint | None,
        *,
        rank: int = 0,
        actors: int = 1,
    ) -> None:
        """`rank` says which of the run's `actors` this is."""
        values = config if isinstance(config, Mapping) else {} if config is None else vars(config)
        config, seed = make_config(kind.Config, values), checked("seed", seed, Natural)
        count = checked("num_environments", count, Count)
        check_backend(backend)
        check_spec(kind, spec)
        weights, acting, sampling, learning = map(
            int, np.random.SeedSequence(seed).generate_state(4)
        )
        if kind.uses_tensorflow:
            _prepare_tensorflow(weights)
        self._rng = np.random.default_rng(acting)
        with _within_memory():
            self.definition = kind(_single_precision(spec), config)
            self.definition.expect_environments(count)
            context = PolicyContext(self._rng, count, False, _places(count, rank, actors))
            self._policy = self.definition.make_policy(context)
        self.steps = 0
        self.metrics: Mapping[str, float] = {}
        """The mean losses and metrics of the latest updates."""
        self._count = count
        self._evaluation_policy: Policy | None = None
        self._buffer: Buffer | None = None
        self._learner: CompiledLearner | None = None
        self._replay: Replay | None = None

        def open_replay(tables: Sequence[Table]) -> Replay:
            self._replay = self._open_replay(tables, backend, sampling, checkpoint)
            return self._replay

        try:
            self._plan = plan = self.definition.experience()
            if plan is not None:
                with _within_memory():
                    self._buffer = make_buffer(plan, count, open_replay)
                    self._learner = self._make_learner(self._buffer, learning)
            if checkpoint is not None:
                self._restore(checkpoint.state["agent"])
        except BaseException:
            self.close()
            raise

    def attach_environments(self, environments: Sequence[dm_env.Environment]) -> None:
        """Shows it the environments, for an agent that plans in copies. The loops call this."""
        self._policy.attach(environments)

    def select_actions(self, observations: Sequence[NestedArray]) -> Sequence[NestedArray]:
        if len(observations) != self._count:
            raise ValueError(
                f"This agent was made with num_environments={self._count}, but it was given "
                f"observations from {len(observations)}."
            )
        return self._policy.act(observations, self.steps)

    def observe_first_in(self, index: int, timestep: dm_env.TimeStep) -> None:
        check_timestep(timestep, self.steps + 1)
        self._policy.reset(index)
        if self._buffer is not None:
            self._buffer.observe_first(index, timestep)

    def observe_in(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        check_timestep(next_timestep, self.steps + 1)
        self._policy.observe(index, action, next_timestep)
        if self._buffer is not None:
            self._buffer.observe(index, action, next_timestep, self._policy.extras(index))
        self.steps += 1

    def select_action(self, observation: NestedArray) -> NestedArray:
        return self.select_actions((observation,))[0]

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        self.observe_first_in(0, timestep)

    def observe(self, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        self.observe_in(0, action, next_timestep)

    def update(self, wait: bool = False) -> None:
        buffer, learner = self._buffer, self._learner
        while buffer is not None and learner is not None and buffer.should_update(self.steps):
            self.metrics, _, weights = learner.learn_from(buffer)
            self._policy.refresh(weights)

    def evaluation_actor(self, seed: int = 0) -> PolicyActor:
        """An actor that neither explores nor changes this agent. Make a new one after learning."""
        return PolicyActor(self._evaluator().clone(np.random.default_rng(seed)), self.steps)

    def save_policy(self, path: PathLike) -> None:
        """Writes `evaluation_actor` to a file for `load_policy`."""
        write_policy(path, self._export_policy())

    def save_checkpoint(self, directory: PathLike) -> None:
        """Writes all that learning depends on, for `make_agent(..., restore=directory)`."""
        self._write_checkpoint(directory, {})

    def close(self) -> None:
        """Stops the Reverb server, if there is one."""
        if self._replay is not None:
            self._replay.close()

    def __enter__(self) -> "DefinedAgent":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_replay(
        self, tables: Sequence[Table], backend: str, seed: int, checkpoint: Checkpoint | None
    ) -> Replay:
        return open_tables(tables, backend, seed, None if checkpoint is None else checkpoint.replay)

    def _published(self) -> Sequence[Any]:
        """The variables whose values the learner hands to the acting side."""
        return self._policy.variables()

    def _make_learner(self, buffer: Buffer, seed: int) -> "CompiledLearner | None":
        from berus.agents.runtime.learner import CompiledLearner

        needed = self._published()
        learner = CompiledLearner(self.definition, buffer.signature, seed, needed)
        trained = [v for objective in learner.objectives for v in objective.variables]
        require_attributes(self.definition, [*self._policy.variables(), *trained])
        return learner

    def _export_policy(self) -> dict[str, Any]:
        return {**export_policy(self._evaluator()), "steps": self.steps}

    def _evaluator(self) -> Policy:
        if self._evaluation_policy is None:
            context = PolicyContext(np.random.default_rng(0), evaluation=True)
            self._evaluation_policy = self.definition.make_policy(context)
        return self._evaluation_policy

    def _write_checkpoint(self, directory: PathLike, others: Mapping[str, Any]) -> None:
        write_checkpoint(directory, {**others, "agent": self._state()}, self._replay)

    def _state(self) -> dict[str, Any]:
        state = {
            "steps": self.steps,
            "rng": self._rng.bit_generator.state,
            "networks": self.definition.get_weights(),
            "policy": self._policy.save(),
        }
        if self._learner is not None and self._buffer is not None:
            state.update(learner=self._learner.save(), store=self._buffer.save())
        return state

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._take_weights(state)
        self.steps, self._rng.bit_generator.state = state["steps"], state["rng"]
        self._policy.restore(state.get("policy", {}))
        if self._learner is not None and self._buffer is not None:
            self._learner.restore(state.get("learner", {}))
            self._buffer.restore(state["store"])

    def _take_weights(self, state: Mapping[str, Any]) -> None:
        self.definition.set_weights(state.get("networks", {}))
        self._policy.refresh()


def _prepare_tensorflow(seed: int) -> None:
    import tensorflow as tf

    from berus.agents.runtime.xla import free_unused_programs

    free_unused_programs()
    tf.random.set_seed(seed)  # It also drops the kernels of the programs just freed.


def _places(count: int, rank: int, actors: int) -> Any:
    """Where the `count` environments of one actor stand among those of all."""
    if count * actors == 1:
        return 0.5
    return np.linspace(0, 1, count * actors)[rank * count : (rank + 1) * count]


@contextlib.contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        tf = sys.modules.get("tensorflow")
        if not isinstance(error, (MemoryError, tf.errors.ResourceExhaustedError if tf else ())):
            raise
        shape = re.search(r"shape ?([\[(].*?[\])])", str(error))
        cause = f": it needs an array of shape {shape[1]}" if shape else ""
        raise UsageError(
            f"The agent does not fit in memory{cause}. Lower the options that set its sizes."
        ) from None


def open_tables(
    tables: Sequence[Table], backend: str, seed: int, file: PathLike | None, remote: bool = False
) -> Replay:
    try:
        return make_replay(tables, backend, seed=seed, restore=file, allow_remote=remote)
    except FileNotFoundError:
        raise UsageError(f"{file} is missing.") from None
    except ValueError as error:
        raise UsageError(str(error)) from None


def _single_precision(spec: EnvironmentSpec) -> EnvironmentSpec:
    def narrowed(leaf: Any) -> Any:
        with np.errstate(over="ignore"):  # A bound beyond float32 becomes infinite.
            return leaf.replace(dtype=np.float32) if leaf.dtype == np.float64 else leaf

    def floats(leaf: Any) -> Any:
        return Array(leaf.shape, np.float32, leaf.name)

    return spec._replace(
        observations=tree.map_structure(narrowed, spec.observations),
        rewards=tree.map_structure(floats, spec.rewards),
        discounts=tree.map_structure(floats, spec.discounts),
    )
