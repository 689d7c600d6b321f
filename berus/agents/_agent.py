"""Assembles a definition into an agent that acts and learns in one process."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import dm_env
import numpy as np
import tree

from berus._config import Natural, checked, make_config
from berus._errors import UsageError
from berus.agents._definition import AgentDefinition
from berus.agents._experience import ReplayStore
from berus.agents._registry import check_spec, load_definition
from berus.core import Actor
from berus.replay import check_backend
from berus.specs import Array, EnvironmentSpec
from berus.types import NestedArray

if TYPE_CHECKING:
    from berus.agents._learner import CompiledLearner


def make_agent(
    definition: str | type[AgentDefinition],
    spec: EnvironmentSpec,
    config: Any = None,
    *,
    seed: int = 0,
    replay: str = "embedded",
) -> "DefinedAgent":
    """An actor that learns as `EnvironmentLoop` drives it. Close it, or use it in a `with`.

    Args:
        definition: A built-in agent's name, or an `AgentDefinition` subclass.
        spec: What `make_environment_spec` gives.
        config: A dict of options, or an instance of the definition's `Config`.
        seed: Fixes the whole run on the embedded table. It also sets TensorFlow's global seed,
            which is where Sonnet's initialisers draw from.
        replay: "embedded" or "reverb".
    """
    kind = load_definition(definition) if isinstance(definition, str) else definition
    if not inspect.isclass(kind) or not issubclass(kind, AgentDefinition):
        raise UsageError(f"{definition!r} is neither an agent's name nor an AgentDefinition class.")
    values = config if isinstance(config, Mapping) else {} if config is None else vars(config)
    config = make_config(kind.Config, values)
    check_backend(replay)
    check_spec(kind, spec)
    return DefinedAgent(kind, spec, config, checked("seed", seed, Natural), replay)


class DefinedAgent(Actor):
    def __init__(
        self,
        kind: type[AgentDefinition],
        spec: EnvironmentSpec,
        config: Any,
        seed: int,
        backend: str,
    ) -> None:
        weights, acting, sampling, learning = (
            np.random.SeedSequence(seed).generate_state(4).tolist()
        )
        if kind._uses_tensorflow:
            import tensorflow as tf

            tf.random.set_seed(weights)
        self.definition = kind(_single_precision(spec), config)
        self._rng = np.random.default_rng(acting)
        self._policy = self.definition._policy(self._rng, 1, evaluation=False)
        self.steps = 0
        self.metrics: Mapping[str, float] = {}
        """The mean losses and metrics of the latest updates."""
        self._store: ReplayStore | None = None
        self._learner: CompiledLearner | None = None
        self._adders = []
        if (plan := self.definition.experience()) is not None:
            from berus.agents import _learner

            self._learner = _learner.CompiledLearner(
                self.definition, plan.signature, learning, self._policy.variables()
            )
            self._store = ReplayStore(plan, backend, sampling)
            self._adders = [self._store.make_adder()]

    def select_action(self, observation: NestedArray) -> NestedArray:
        return self._policy.act((observation,), self.steps)[0]

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        self._policy.reset(0)
        if self._adders:
            self._adders[0].reset()
            self._adders[0].add_first(timestep)

    def observe(self, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        if self._adders:
            self._adders[0].add(action, next_timestep, self._policy.extras(0))
        self.steps += 1

    def update(self, wait: bool = False) -> None:
        store, learner = self._store, self._learner
        while store is not None and learner is not None and store.due(self.steps):
            batches = store.draw()
            self.metrics, priorities, weights = learner.learn(batches.data, batches.weights)
            store.reprioritize(batches, priorities)
            self._policy.refresh(weights)

    def close(self) -> None:
        """Stops the Reverb server, if there is one."""
        if self._store is not None:
            self._store.replay.close()

    def __enter__(self) -> "DefinedAgent":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _single_precision(spec: EnvironmentSpec) -> EnvironmentSpec:
    def narrowed(leaf: Any) -> Any:
        return leaf.replace(dtype=np.float32) if leaf.dtype == np.float64 else leaf

    def floats(leaf: Any) -> Any:
        return Array(leaf.shape, np.float32, leaf.name)

    return spec._replace(
        observations=tree.map_structure(narrowed, spec.observations),
        rewards=tree.map_structure(floats, spec.rewards),
        discounts=tree.map_structure(floats, spec.discounts),
    )
