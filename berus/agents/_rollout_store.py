"""The store of a synchronous agent."""

from collections.abc import Mapping
from typing import Any

import dm_env
import numpy as np
import tree

from berus._layout import ArraySpec, Leaves, array_specs
from berus.adders import Adder, ForkingAdder
from berus.adders._adder import check_first, check_next
from berus.adders._inputs import Inputs
from berus.adders._signatures import INPUTS
from berus.agents._experience import Rollout, Rollouts, SideTable
from berus.agents._store import Batches, ReplayFactory, Store
from berus.replay import Table
from berus.types import NestedArray

_FLAG = ArraySpec((), np.dtype(bool))
_HALVINGS = 3
"""A short rollout is padded to the full length or one of this many halves of it, since each
length is compiled on its own."""


class RolloutStore(Store):
    """Gathers the steps of each environment. When one has enough, all are drawn, side by side."""

    def __init__(self, plan: Rollouts, count: int, make_replay: ReplayFactory) -> None:
        spec, length = plan.spec, plan.config.rollout_length
        self._lengths = sorted({-(-length // 2**i) for i in range(_HALVINGS + 1)})
        self._ends_with_episode = plan.config.learn_at_episode_end and count == 1
        self._inputs = Inputs(dict(zip(INPUTS, [*spec, plan.extras_spec], strict=True)))
        self._rows: list[list[list[Any]]] = [[] for _ in range(count)]
        """For each environment and step, the leaves of a `Rollout`."""
        self._latest: list[tuple[Leaves, bool]] = [((), True)] * count
        """Each environment's observation, and whether that is the first of its episode."""
        self._usual_length: int | None = None
        """The first that would be padded. It never is, as many tasks have only one length."""
        self._due = False
        row = (*spec, spec.observations, _FLAG, _FLAG, plan.extras_spec, _FLAG)
        self._row = tree.flatten(array_specs(row))
        self._tables = dict(sorted(plan.tables.items()))
        self.signature = Rollout(*row, {name: t.signature for name, t in self._tables.items()})
        if self._tables:
            self.replay = make_replay([_table(*entry) for entry in self._tables.items()])
            self._adders = [self._adder() for _ in range(count)]

    def observe_first(self, index: int, timestep: dm_env.TimeStep) -> None:
        check_first(timestep, False)
        self._latest[index] = self._inputs.take("observation", timestep.observation).leaves, True
        if self._adders:
            super().observe_first(index, timestep)

    def observe(
        self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep, extras: NestedArray
    ) -> None:
        rows, (before, first) = self._rows[index], self._latest[index]
        last = check_next(next_timestep, bool(before))
        if len(rows) == self._lengths[-1]:
            raise ValueError(f"The rollout is full with {len(rows)} steps. Call update() first.")
        a, r, d, after, e = self._inputs.take_step(action, next_timestep, extras)
        step = *a.leaves, *r.leaves, *d.leaves, *after.leaves
        rows.append([*before, *step, first, last, *e.leaves, True])
        self._latest[index] = () if last else after.leaves, False
        self._due |= len(rows) == self._lengths[-1] or (last and self._ends_with_episode)
        if self._adders:
            super().observe(index, action, next_timestep, extras)

    def save(self) -> dict[str, Any]:
        return {**super().save(), "usual_length": self._usual_length}

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self._usual_length = state.get("usual_length")

    def due(self, steps: int) -> bool:
        return self._due

    def draw(self) -> Batches:
        self._due = False
        longest = max(map(len, self._rows))
        length = next(n for n in self._lengths if n >= longest)
        if self._usual_length is None and longest < length:
            self._usual_length = longest
        shape = (1, longest if longest == self._usual_length else length, len(self._rows))
        leaves = [np.zeros(shape + leaf.shape, leaf.dtype) for leaf in self._row]
        for index, rows in enumerate(self._rows):
            for leaf, column in zip(leaves, zip(*rows, strict=True), strict=bool(rows)):
                leaf[0, : len(rows), index] = column
            rows.clear()
        for name, table in self._tables.items():
            leaves += [leaf[None] for leaf in self._sample(name, table)]
        return Batches(leaves)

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
