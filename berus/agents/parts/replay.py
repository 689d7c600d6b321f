"""Replay for parts, beside the rollouts that their agent learns from."""

from collections.abc import Mapping

import tensorflow as tf
import tree

from berus.agents.definition import Tensor
from berus.agents.experience import Rollout, SideTable, masked_sequences
from berus.agents.parts.part import Part
from berus.agents.sequences import as_rollout
from berus.config import Count, checked
from berus.types import NestedTensor

__all__ = ["SequenceReplay", "split_replayed"]


class SequenceReplay(Part):
    """The base of a part that learns from replayed sequences.

    Args:
        length: Steps in a sequence.
        batch_size: Sequences in each update.
        capacity: Steps kept; the oldest leave first.
    """

    def __init__(self, length: int, batch_size: int, capacity: int) -> None:
        super().__init__()
        self.length = checked("length", length, Count)
        self._batch_size = checked("batch_size", batch_size, Count)
        self._capacity = checked("capacity", capacity, Count)
        # Parts that ask for the same thing share one table.
        self._table = f"sequences-{length}-{batch_size}-{capacity}"

    def tables(self) -> Mapping[str, SideTable]:
        agent, length = self.agent, self.length
        table = SideTable(
            *masked_sequences(agent.spec, length + 1, length, agent.extras_spec()),
            batch_size=self._batch_size,
            capacity=-(-self._capacity // length),
        )
        return {self._table: table}

    def replayed(self, rollout: Rollout) -> Rollout:
        """The sequences that were sampled with `rollout`, as [length, batch_size, ...]."""
        return as_rollout(rollout.replayed[self._table])


def split_replayed(replayed: NestedTensor, minibatches: Rollout, count: int) -> Rollout:
    """Gives each minibatch of an epoch its own share of the replayed items.

    Args:
        replayed: The field `replayed` of a rollout, sampled from `side_tables(count)`.
        minibatches: That rollout's minibatches for all epochs, stacked on the first axis.
        count: Minibatches in an epoch.
    """
    shares = tf.range(minibatches.mask.shape[0]) % count

    def split(items: Tensor) -> Tensor:
        return tf.gather(tf.stack(tf.split(items, count)), shares)

    return minibatches._replace(replayed=tree.map_structure(split, replayed))
