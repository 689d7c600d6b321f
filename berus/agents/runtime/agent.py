"""Assembles a definition into an agent that acts and learns in one process."""

import contextlib
import copy
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dm_env
import numpy as np

from berus.agents.builder import AgentBuilder
from berus.agents.definition import AgentDefinition
from berus.agents.experience import Experience
from berus.agents.policy import PolicyContext
from berus.agents.runtime.adapter import Adapter, single_precision, with_scalars
from berus.agents.runtime.buffers import Buffer, ReplayFactory, make_buffer
from berus.agents.runtime.built_model import BuiltModel
from berus.agents.runtime.checkpoint import write_checkpoint
from berus.agents.runtime.model import BufferLearner, DefinitionModel, Model
from berus.agents.runtime.registry import check_spec
from berus.agents.runtime.saved_policy import PolicyActor, export_policy, write_policy
from berus.config import Count, Natural, checked, make_config
from berus.core import Actor, Saveable, VariableSource
from berus.errors import UsageError
from berus.files import PathLike
from berus.finite import check_timestep
from berus.loops import VectorActor
from berus.readings import readings_of
from berus.replay import Replay, Table, check_backend, make_replay
from berus.replay.checkpointing import LiveReplay, OwnTables, replay_as_bytes, replay_file
from berus.specs import EnvironmentSpec
from berus.types import NestedArray


class DefinedAgent(Actor, VectorActor, Saveable[dict[str, Any]], VariableSource):
    """An agent that acts and learns as its definition says. `make_agent` makes one.

    Attributes:
        definition: The algorithm, with its networks.
        num_environments: How many environments it acts in at once.
        steps: The environment steps that it has observed.
        metrics: The mean losses and metrics of the latest updates.
    """

    def __init__(
        self,
        kind: type[AgentDefinition],
        spec: EnvironmentSpec,
        config: Any,
        seed: int,
        backend: str,
        num_environments: int,
        *,
        rank: int = 0,
        num_actors: int = 1,
    ) -> None:
        """In a distributed run, `rank` says which of the `num_actors` actors this is."""
        values = config if isinstance(config, Mapping) else {} if config is None else vars(config)
        config, seed = make_config(kind.Config, values), checked("seed", seed, Natural)
        count: int = checked("num_environments", num_environments, Count)
        check_backend(backend)
        check_spec(kind, spec)
        kind = kind.for_actions(spec.actions)
        weights_seed, acting_seed, replay_seed, learner_seed = map(
            int, np.random.SeedSequence(seed).generate_state(4)
        )
        self._rng = np.random.default_rng(acting_seed)
        self._readings = readings_of(spec)
        self._adapter = Adapter.of(kind, spec)
        self._converts = self._adapter.converts
        self._adapts = self._converts or bool(self._adapter.ranges)
        self._has_scalars = not kind.nested_rewards
        inner_spec = single_precision(self._adapter.inner_spec(spec), self._has_scalars)
        with _within_memory():
            self._model = _model_of(kind, inner_spec, config, weights_seed)
            self.definition = self._model.definition
            self.definition.expect_environments(self._environments_learned_from(count))
            context = PolicyContext(self._rng, count, False, _places(count, rank, num_actors))
            self._policy = self._model.make_policy(context)
        self.num_environments = count
        self.steps = 0
        self.metrics: Mapping[str, float] = {}
        self._backend, self._replay_seed = backend, replay_seed
        self._learner: BufferLearner | None = None
        self._experience = self.definition.experience()
        if isinstance(self._model, BuiltModel) and getattr(self._experience, "priorities", None):
            raise UsageError(
                f"{kind.__name__} is a builder, so its new items get the highest priority so far. "
                "Leave out priorities=."
            )
        self._buffer = self._make_buffer(None)
        if self._buffer is not None:
            with _within_memory(), contextlib.ExitStack() as on_error:
                on_error.callback(self.close)
                self._learner = self._make_learner(self._buffer, learner_seed)
                on_error.pop_all()

    def attach_environments(self, environments: Sequence[dm_env.Environment]) -> None:
        """Shows it the environments, for an agent that plans in copies. The loops call this."""
        self._policy.attach(self._adapter.environments(environments))

    def select_actions(self, observations: Sequence[NestedArray]) -> Sequence[NestedArray]:
        if len(observations) != self.num_environments:
            raise ValueError(
                f"This agent was made with num_environments={self.num_environments}, but it was "
                f"given observations from {len(observations)}."
            )
        if self._converts:
            observations = list(map(self._adapter.observation, observations))
        actions = self._policy.act(observations, self.steps)
        if not hasattr(actions, "__len__") or len(actions) != len(observations):
            raise ValueError(
                f"{type(self._policy).__name__}.act returned {actions!r}; expected a list with one "
                f"action for each of its {len(observations)} observations."
            )
        return list(map(self._adapter.outer_action, actions)) if self._converts else actions

    def observe_first_in(self, index: int, timestep: dm_env.TimeStep) -> None:
        check_timestep(timestep, self.steps + 1)
        if self._adapts:
            timestep = self._adapter.timestep(timestep)
        self._policy.reset(index)
        if self._buffer is not None:
            self._buffer.observe_first(index, timestep)

    def observe_in(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        check_timestep(next_timestep, self.steps + 1)
        if self._adapts:
            action = self._adapter.inner_action(action)
            next_timestep = self._adapter.timestep(next_timestep)
        if np.ndarray in (type(next_timestep[1]), type(next_timestep[2])) and self._has_scalars:
            next_timestep = with_scalars(next_timestep)
        self._policy.observe(index, action, next_timestep)
        if self._buffer is not None:
            if index and self._learner is not None and self._buffer.is_full():
                self.update()  # The environments before this one have used up the room.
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

    def learn(self, updates: int) -> Mapping[str, float]:
        """With a `dataset`, makes so many further updates, and returns the latest `metrics`."""
        raise UsageError(
            "learn() is for an agent that was made with a dataset. Run this in a loop."
        )

    def get_variables(self, names: Sequence[str]) -> list[NestedArray]:
        """For each name, a list with copies of the values of its variables.

        A name is an attribute of the definition that holds weights, such as "network", and the
        list is in the order of that module's `variables`. Unless there is such an attribute,
        "policy" names the TensorFlow variables that acting reads, in the same order. For an
        `AgentBuilder`, it is whatever the learner's own `get_variables` returns.
        """
        if isinstance(names, str):
            raise UsageError(f"get_variables takes a list of names, such as [{names!r}].")
        return self._model.get_variables(names)

    def save(self) -> dict[str, Any]:
        """A copy of the weights, optimisers, counters, random state and replay tables.

        The state is a nest of arrays and plain values, which later learning leaves unchanged. It
        lacks the steps that are still waiting to become an item or to complete a rollout.
        """
        state = self.checkpoint_state()
        if self._replay is not None:
            state["replay"] = replay_as_bytes(self._replay)
        return state

    def checkpoint_state(self) -> dict[str, Any]:
        """As `save`, but with a reference to the replay tables in place of a copy."""
        state = {
            "steps": self.steps,
            "rng": self._rng.bit_generator.state,
            "networks": self._model.save(),
            "policy": copy.deepcopy(self._policy.save()),
        }
        if self._learner is not None and self._buffer is not None:
            state.update(learner=self._learner.save(), store=copy.deepcopy(self._buffer.save()))
        if self._replay is not None:
            state["replay"] = LiveReplay(self._replay.save_in_parts)
        return state

    def restore(self, state: Mapping[str, Any]) -> None:
        """Returns to a state that this agent saved, or one with its definition, config and replay.

        Episodes that are under way are abandoned, so start new ones afterwards.

        Raises:
            UsageError: If the weights or tables do not fit. A definition then stays as it was.
        """
        if not isinstance(state, Mapping) or not state.keys() >= {"steps", "rng"}:
            raise UsageError(
                f"This is not a state that an agent like {type(self.definition).__name__} saved."
            )
        old, saved = self._replay, state.get("replay")
        kept = old if self._model.holds_replay else None
        with contextlib.ExitStack() as on_error:
            if kept is not None and saved is not None:
                with replay_file(saved) as file:
                    kept.restore(file)
            buffer = self._make_buffer(saved, kept)
            if buffer is not None and buffer.replay is not None and kept is None:
                on_error.callback(buffer.replay.close)
            self._model.restore(state.get("networks", {}))
            on_error.pop_all()
        self._buffer = buffer
        if old is not None and kept is None:
            old.close()
        self.steps, self._rng.bit_generator.state, self.metrics = state["steps"], state["rng"], {}
        self._policy.refresh()
        self._policy.restore(copy.deepcopy(state.get("policy", {})))
        if self._learner is not None and self._buffer is not None:
            self._learner.restore(state.get("learner", {}))
            self._buffer.restore(copy.deepcopy(state.get("store", {})))

    def restore_weights(self, state: Mapping[str, Any]) -> None:
        """Takes only the definition's weights from a saved state, as for fine-tuning."""
        self._model.restore_weights(state.get("networks", {}))
        self._policy.refresh()

    def save_checkpoint(self, directory: PathLike) -> None:
        """Writes the agent's state to a folder, for `make_agent(..., restore=directory)`."""
        write_checkpoint(directory, {"agent": self.checkpoint_state(), "readings": self._readings})

    def evaluation_actor(self, seed: int = 0) -> PolicyActor:
        """An actor that neither explores nor changes this agent. Make a new one after learning."""
        policy = self._model.evaluation_policy().clone(np.random.default_rng(seed))
        return PolicyActor(policy, self.steps, self._adapter)

    def export_policy(self) -> dict[str, Any]:
        """What `save_policy` writes: the evaluation policy as a nest of arrays and plain values."""
        policy = export_policy(self._model.evaluation_policy())
        return {**policy, "steps": self.steps, "adapter": self._adapter.save()}

    def save_policy(self, path: PathLike) -> None:
        """Writes `evaluation_actor` to a file for `load_policy`."""
        write_policy(path, self.export_policy())

    def close(self) -> None:
        """Stops the Reverb server, if there is one."""
        self._model.close()
        if self._replay is not None:
            self._replay.close()

    def __enter__(self) -> "DefinedAgent":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _replay(self) -> Replay | None:
        return None if self._buffer is None else self._buffer.replay

    def _drop_buffer(self) -> None:
        if self._replay is not None:
            self._replay.close()
        self._experience = self._buffer = None

    def _environments_learned_from(self, own: int) -> int:
        return own

    def _buffer_plan(self, experience: Experience) -> tuple[Experience, int]:
        """What the buffer holds, and for how many environments."""
        return experience, self._environments_learned_from(self.num_environments)

    def _make_buffer(self, saved_replay: Any, kept: Replay | None = None) -> Buffer | None:
        """A new buffer on `kept`, or on a new replay that starts with any `saved_replay`."""
        if self._experience is None:
            return None
        with _within_memory(), contextlib.ExitStack() as on_error:

            def open_replay(tables: Sequence[Table]) -> Replay:
                return kept or on_error.enter_context(self._open_replay(tables, saved_replay))

            buffer = self._new_buffer(open_replay)
            on_error.pop_all()
        return buffer

    def _new_buffer(self, open_replay: ReplayFactory) -> Buffer:
        assert self._experience is not None
        plan, count = self._buffer_plan(self._experience)
        return make_buffer(plan, count, open_replay, self.definition.uses_tensorflow)

    def _open_replay(self, tables: Sequence[Table], saved: Any) -> Replay:
        """`saved` is None, the path of a file that `Replay.save` wrote, or that file's bytes."""
        # The agent saves these tables itself, also within an actor whose own tables are noted.
        with replay_file(saved) as file, OwnTables():
            packed = not isinstance(self._model, BuiltModel)  # A builder may use Reverb's clients.
            return make_replay(
                tables, self._backend, seed=self._replay_seed, restore=file, packed=packed
            )

    def _make_learner(self, buffer: Buffer, seed: int) -> BufferLearner | None:
        return self._model.make_learner(buffer, seed)


def _model_of(kind: type[AgentDefinition], spec: EnvironmentSpec, config: Any, seed: int) -> Model:
    if issubclass(kind, AgentBuilder):
        return BuiltModel(kind, spec, config, seed)
    return DefinitionModel(kind, spec, config, seed)


def _places(count: int, rank: int, num_actors: int) -> Any:
    """`Situation.place` for the `count` environments of one actor."""
    if count * num_actors == 1:
        return 0.5
    return np.linspace(0, 1, count * num_actors)[rank * count : (rank + 1) * count]


@contextlib.contextmanager
def _within_memory() -> Iterator[None]:
    """Reports an allocation that fails in the block as a mistake in the agent's options."""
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
