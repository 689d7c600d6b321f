"""The base of the parts that learn from replayed sequences."""

from collections.abc import Mapping

from berus.agents.experience import Rollout, SideTable, masked_sequences
from berus.agents.part import Part
from berus.agents.sequences import as_rollout
from berus.config import Count, checked


class Replaying(Part):
    """Each update brings `batch_size` sequences of `length` steps, from the last `capacity`."""

    def __init__(self, length: int, batch_size: int, capacity: int) -> None:
        super().__init__()
        self._length = checked("length", length, Count)
        self._batch_size = checked("batch_size", batch_size, Count)
        self._capacity = checked("capacity", capacity, Count)
        # Parts that ask for the same thing share one table.
        self._table = f"sequences-{length}-{batch_size}-{capacity}"

    def tables(self) -> Mapping[str, SideTable]:
        agent, length = self.agent, self._length
        table = SideTable(
            *masked_sequences(agent.spec, length + 1, length, agent.extras_spec()),
            batch_size=self._batch_size,
            capacity=-(-self._capacity // length),
        )
        return {self._table: table}

    def replayed(self, rollout: Rollout) -> Rollout:
        return as_rollout(rollout.replayed[self._table])
