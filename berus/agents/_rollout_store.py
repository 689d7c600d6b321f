"""The store of a synchronous agent."""

from typing import Any

import dm_env
import numpy as np
import tree

from berus._layout import ArraySpec, array_specs
from berus.adders import Adder, ForkingAdder, TrajectoryBuffer
from berus.agents._experience import Rollout, Rollouts, SideTable
from berus.agents._store import Batches, ReplayFactory, Store
from berus.replay import Table
from berus.types import NestedArray

_FLAG = ArraySpec((), np.dtype(bool))
_HALVINGS = 3
"""A short rollout is padded to the full length or one of this many halves of it, since each
length is compiled on its own."""


class RolloutStore(Store):
    """A buffer for each environment. When one is full, all are drained, side by side."""

    def __init__(self, plan: Rollouts, count: int, make_replay: ReplayFactory) -> None:
        spec, length = plan.spec, plan.config.rollout_length
        self._lengths = sorted({-(-length // 2**i) for i in range(_HALVINGS + 1)})
        self._ends_with_episode = plan.config.learn_at_episode_end and count == 1
        self._buffers = [TrajectoryBuffer(length, environment_spec=spec) for _ in range(count)]
        self._timesteps: list[Any] = [None] * count
        self._due = False
        row = (*spec, spec.observations, _FLAG, _FLAG, plan.extras_spec, _FLAG)
        self._row = tree.flatten(array_specs(row))
        self._tables = dict(sorted(plan.tables.items()))
        self.signature = Rollout(*row, {name: t.signature for name, t in self._tables.items()})
        if self._tables:
            self.replay = make_replay([_table(*entry) for entry in self._tables.items()])
            self._adders = [self._adder() for _ in range(count)]

    def observe_first(self, index: int, timestep: dm_env.TimeStep) -> None:
        self._keep(index, timestep)
        if self._adders:
            super().observe_first(index, timestep)

    def observe(
        self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep, extras: NestedArray
    ) -> None:
        buffer = self._buffers[index]
        buffer.append(self._timesteps[index], action, next_timestep, extras)
        self._keep(index, next_timestep)
        self._due |= buffer.full() or (self._ends_with_episode and next_timestep.last())
        if self._adders:
            super().observe(index, action, next_timestep, extras)

    def due(self, steps: int) -> bool:
        return self._due

    def draw(self) -> Batches:
        self._due = False
        longest = max(map(len, self._buffers))
        shape = (1, next(n for n in self._lengths if n >= longest), len(self._buffers))
        leaves = [np.zeros((*shape, *leaf.shape), leaf.dtype) for leaf in self._row]
        for index, buffer in enumerate(self._buffers):
            if steps := len(buffer):
                for leaf, column in zip(leaves, [*tree.flatten(buffer.drain()), True], strict=True):
                    leaf[0, :steps, index] = column
        for name, table in self._tables.items():
            leaves += [leaf[None] for leaf in self._sample(name, table)]
        return Batches(leaves)

    def _keep(self, index: int, timestep: dm_env.TimeStep) -> None:
        """An environment may reuse its arrays for the next observation."""
        observation = timestep.observation
        if type(observation) is np.ndarray:
            observation = observation.copy()
        else:
            observation = tree.map_structure(np.array, observation)
        self._timesteps[index] = dm_env.TimeStep(timestep.step_type, None, None, observation)

    def _adder(self) -> Adder:
        tables = self._tables.items()
        return ForkingAdder([t.adder(self.replay, priority_fns={name: None}) for name, t in tables])

    def _sample(self, name: str, table: SideTable) -> list[Any]:
        if self.replay is not None and self.replay.can_sample(table.batch_size, name):
            return list(tree.flatten(self.replay.sample(table.batch_size, name).data))
        leaves = tree.flatten(table.signature)
        return [np.zeros((table.batch_size, *leaf.shape), leaf.dtype) for leaf in leaves]


def _table(name: str, table: SideTable) -> Table:
    return Table(name, max_size=table.capacity, signature=table.signature)
