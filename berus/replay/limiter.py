"""When a table lets items in and out: Reverb's rate limiter, with explanations."""

import dataclasses
import math

from berus.replay.table import Table


@dataclasses.dataclass(slots=True)
class Limiter:
    """Keeps the *credit*, `inserts * ratio - samples`, between `low` and `high`."""

    min_size: int
    max_times_sampled: int
    ratio: float = 1.0
    low: float = -math.inf
    high: float = math.inf
    size: int = 0
    inserts: int = 0
    samples: int = 0
    draws_left: int = 0
    """Draws that the items held can still give. It matters only with `max_times_sampled`."""

    @classmethod
    def of(cls, table: Table, prefilled: int = 0) -> "Limiter":
        """The limiter for `table`, which owes no samples for its first `prefilled` items."""
        limiter = cls(table.min_size, table.max_times_sampled)
        if table.block_when_full:
            limiter.low, limiter.high = 0, table.max_size
        elif table.samples_per_insert and table.error_buffer:
            limiter.ratio = table.samples_per_insert
            centre = limiter.ratio * max(table.min_size, prefilled)
            limiter.low, limiter.high = centre - table.error_buffer, centre + table.error_buffer
        return limiter

    @property
    def credit(self) -> float:
        return self.inserts * self.ratio - self.samples

    def room(self) -> float:
        """How many items could be inserted now."""
        if self.high == math.inf:
            return math.inf
        return max(self.min_size - self.size, (self.high - self.credit) // self.ratio, 0)

    def can_sample(self, count: int) -> bool:
        if self.size < self.min_size or self.credit - count < self.low:
            return False
        # Items leave during the batch, and `min_size` must hold before its last draw too.
        reserved = (self.min_size - 1) * self.max_times_sampled
        certain = max(self.draws_left - reserved, self.size - self.min_size + 1)
        return not self.max_times_sampled or certain >= count

    def why_no_room(self, table: str) -> str:
        needed = math.ceil(self.credit + self.ratio - self.high)
        return (
            f"Table {table!r} cannot take another item until {max(needed, 1)} more have been "
            f"sampled. {self._counts()} Sample first, or check can_insert()."
        )

    def why_no_batch(self, table: str, count: int) -> str:
        if self.size < self.min_size:
            reason = f"min_size is {self.min_size}"
        elif count > self.high - self.low:
            reason = f"its limits never allow more than {self.high - self.low:g} at once"
        elif self.credit - count < self.low:
            reason = f"its limits allow {max(int(self.credit - self.low), 0)} now"
        else:
            reason = f"max_times_sampled is {self.max_times_sampled} and too few samples remain"
        return (
            f"Table {table!r} cannot give a batch of {count}: {reason}. {self._counts()} "
            "Add more first, or check can_sample()."
        )

    def _counts(self) -> str:
        history = f"{self.inserts} inserts and {self.samples} samples"
        return f"It holds {self.size} items, after {history}."
