"""Adders whose items are runs of consecutive steps."""

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tree

from berus.adders.adder import checked_function
from berus.adders.base import BaseAdder, Window
from berus.adders.signatures import INPUTS, HasSignature, input_specs, step_spec
from berus.config import Count, checked
from berus.errors import Mismatch, UsageError, unknown
from berus.layout import ArraySpec, Layout
from berus.replay.base import PriorityFns
from berus.replay.items import Ref, Stack
from berus.specs import EnvironmentSpec
from berus.types import MaskedStep, NestedSpec, Step

PaddingFn = Callable[[tuple[int, ...], np.dtype[Any]], Any]

_MASK = ArraySpec((), np.dtype(np.int8))


class EndBehavior(enum.Enum):
    """What a `SequenceAdder` does with the rows that are left when an episode ends."""

    ZERO_PAD = "ZERO_PAD"
    """Pads the sequence that was due next with zeros."""
    TRUNCATE = "TRUNCATE"
    """Writes the sequence that was due next, shorter than the others."""
    WRITE = "WRITE"
    """Writes the episode's last `sequence_length` rows; nothing if it has fewer."""
    CONTINUE = "CONTINUE"
    """Goes on into the next episode. `start_of_episode` marks the boundary."""


class RowKind(enum.IntEnum):
    """The values of `MaskedStep.mask`."""

    PADDING = 0
    TRANSITION = 1
    """An action was taken, and the next row holds the observation that it led to."""
    FINAL = 2
    """An episode's final observation. Its action, reward and discount are zeros."""


class RowAdder(BaseAdder, HasSignature):
    """Makes the rows that no action gave, and stacks rows into an item."""

    _mask = False

    def __init__(self, client: Any, history_length: int, **options: Any) -> None:
        super().__init__(client, history_length, **options)
        self._kinds = [Ref(Layout.of_spec(_MASK), (int(kind),)) for kind in RowKind]

    @classmethod
    def item_spec(
        cls,
        environment_spec: EnvironmentSpec,
        extras_spec: NestedSpec = (),
        sequence_length: int | None = None,
        *,
        mask: bool = False,
    ) -> NestedSpec:
        """The signature for a `berus.replay.Table`. `sequence_length=None` allows any length."""
        length = checked("sequence_length", sequence_length, Count | None)
        step = step_spec(environment_spec, extras_spec)
        row = MaskedStep(*step, _MASK) if mask else step
        return tree.map_structure(lambda leaf: leaf.stacked(length), row)

    def _rows(self, window: Window) -> list[MaskedStep]:
        """The window's steps and, at the end of an episode, the row of its final observation."""
        rows = [MaskedStep(*step, self._kinds[RowKind.TRANSITION]) for step in window.steps]
        if window.last:
            blank = self._padding(rows[0])
            rows.append(
                blank._replace(
                    observation=window.next_observation,
                    extras=window.next_extras or blank.extras,
                    mask=self._kinds[RowKind.FINAL],
                )
            )
        return rows

    def _padding(self, like: MaskedStep, fill: PaddingFn = np.zeros) -> MaskedStep:
        def filled(name: str, layout: Layout) -> Ref:
            leaves = [fill(leaf.shape, leaf.dtype) for leaf in layout.leaves]
            try:
                return Ref(layout, layout.pack(layout.unpack(leaves)))
            except Mismatch as error:
                raise error.within(f"padding_fn's {name}") from None

        return MaskedStep(
            **{name: filled(name, getattr(like, name).layout) for name in INPUTS},
            start_of_episode=self._flags[False],
            mask=self._kinds[RowKind.PADDING],
        )

    def _item(self, rows: Sequence[MaskedStep]) -> Any:
        item = MaskedStep(*map(Stack, zip(*rows, strict=True)))
        return item if self._mask else Step(*item[:-1])

    def _item_kind(self) -> Any:
        return MaskedStep if self._mask else Step

    def _input_specs(self, signature: NestedSpec) -> Mapping[str, NestedSpec]:
        stacked = input_specs(signature, self._item_kind())
        if any(not leaf.shape for leaf in tree.flatten(stacked)):
            raise Mismatch("has no time axis. Make it with this adder.", "The table's signature")
        return tree.map_structure(ArraySpec.unstacked, stacked)  # type: ignore[no-any-return]


class SequenceAdder(RowAdder):
    """Writes `sequence_length` rows, starting anew every `period` rows.

    Row t holds observation t, the action taken on it, and the reward and discount that followed.
    An episode of T actions has T + 1 rows: the last holds the final observation, and zeros.
    With `sequence_length=4` and `period=3`, the rows 1 to 8 of an episode give:

        always     1 2 3 4    4 5 6 7
        then       7 8 0 0    ZERO_PAD (the default)
                   7 8        TRUNCATE
                   5 6 7 8    WRITE
                   7 8 a b    CONTINUE, once the next episode has given rows a and b

    Args:
        pad_end_of_episode: False means TRUNCATE.
        break_end_of_episode: False means CONTINUE, whatever `pad_end_of_episode` is.
        delta_encoded: Has no effect on the items; accepted so that calls written for Acme run.
        validate_items: Likewise. Items are always checked.
        mask: Writes `MaskedStep` items instead of `Step`. See `BaseAdder` for the rest.
    """

    def __init__(
        self,
        client: Any,
        sequence_length: int,
        period: int,
        *,
        end_of_episode_behavior: EndBehavior | str | None = None,
        pad_end_of_episode: bool | None = None,
        break_end_of_episode: bool | None = None,
        delta_encoded: bool = False,
        validate_items: bool = True,
        priority_fns: PriorityFns | None = None,
        max_in_flight_items: int | None = 2,
        mask: bool = False,
        use_next_extras: bool = False,
    ) -> None:
        self._length: int = checked("sequence_length", sequence_length, Count)
        self._period: int = checked("period", period, Count)
        self._end_of_episode_behavior = _end_behavior(
            end_of_episode_behavior, pad_end_of_episode, break_end_of_episode
        )
        self._mask = mask
        # What CONTINUE brings from earlier episodes: their last rows, and how many they had.
        self._carried: list[MaskedStep] = []
        self._rows_before = 0
        super().__init__(
            client,
            self._length,
            priority_fns=priority_fns,
            max_in_flight_items=max_in_flight_items,
            use_next_extras=use_next_extras,
        )

    def items(self, window: Window) -> Iterator[Any]:
        length, total = self._length, self._rows_before + window.count
        if not (window.last or self._should_write(total)):
            return
        rows = self._carried + self._rows(window)
        if self._should_write(total):
            yield self._item((rows[:-1] if window.last else rows)[-length:])
        if not window.last:
            return
        total += 1
        end = self._end_of_episode_behavior
        if self._should_write(total) or (end is EndBehavior.WRITE and total >= length):
            yield self._item(rows[-length:])
        elif end in (EndBehavior.ZERO_PAD, EndBehavior.TRUNCATE):
            missing = length - total if total < length else (length - total) % self._period
            if missing < length:  # A period above the length can skip the tail altogether.
                pad = missing if end is EndBehavior.ZERO_PAD else 0
                yield self._item(rows[missing - length :] + [self._padding(rows[0])] * pad)

    def reset(self) -> None:
        self._carried, self._rows_before = self._still_carried()
        super().reset()

    def _still_carried(self) -> tuple[list[MaskedStep], int]:
        """The carried rows wait for the next episode, unless an item of this one has taken them."""
        before = self._rows_before
        taken = any(map(self._should_write, range(before + 1, before + self._count + 1)))
        return ([], 0) if taken else (self._carried, before)

    def save(self) -> dict[str, Any]:
        """With `CONTINUE`, the rows of finished episodes that a later item will start with."""
        rows, count = self._still_carried()
        return (
            {"rows": [[tree.flatten(r.value) for r in row] for row in rows], "count": count}
            if rows
            else {}
        )

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Takes back what `save` gave. The table must have a signature."""
        if saved:
            specs = self._declared_inputs()
            layouts = {name: Layout.of_spec(spec) for name, spec in specs.items()}
            layouts |= {"start_of_episode": self._flags[0].layout, "mask": self._kinds[0].layout}
            order = [layouts[name] for name in MaskedStep._fields]
            self._carried = [MaskedStep(*map(Ref, order, row)) for row in saved["rows"]]
            self._rows_before = saved["count"]

    def _should_write(self, rows: int) -> bool:
        return rows >= self._length and (rows - self._length) % self._period == 0

    def _episode_ended(self, window: Window) -> None:
        if self._end_of_episode_behavior is EndBehavior.CONTINUE:
            self._carried = (self._carried + self._rows(window))[-self._length :]
            self._rows_before += window.count + 1
            self._settled = True

    def _rows_per_item(self) -> int:
        return min(self._length, self._period)


class EpisodeAdder(RowAdder):
    """Writes each episode as one item, with the rows that `SequenceAdder` describes.

        true length    1 2 3
        padded         1 2 3 0 0    with max_sequence_length=5 and padding_fn=np.zeros

    Args:
        max_sequence_length: The most rows that an episode may have. One more raises.
        delta_encoded: Has no effect on the items; accepted so that calls written for Acme run.
        padding_fn: A function like `np.zeros`, of a shape and a dtype, that pads each item to
            `max_sequence_length`. Without it, items have their true length.
        mask: Writes `MaskedStep` items instead of `Step`. See `BaseAdder` for the rest.
    """

    def __init__(
        self,
        client: Any,
        max_sequence_length: int,
        delta_encoded: bool = False,
        priority_fns: PriorityFns | None = None,
        max_in_flight_items: int | None = 1,
        padding_fn: PaddingFn | None = None,
        *,
        mask: bool = False,
        use_next_extras: bool = False,
    ) -> None:
        self._length: int = checked("max_sequence_length", max_sequence_length, Count)
        if self._length < 2:
            raise UsageError("max_sequence_length is 1, but every episode has at least 2 rows.")
        self._padding_fn = (
            None if padding_fn is None else checked_function("padding_fn", padding_fn)
        )
        self._mask = mask
        super().__init__(
            client,
            self._length,
            priority_fns=priority_fns,
            max_in_flight_items=max_in_flight_items,
            use_next_extras=use_next_extras,
        )

    def items(self, window: Window) -> Iterable[Any]:
        if window.count >= self._length:
            raise ValueError(
                f"This step would give the episode {window.count + 1} rows (one per observation), "
                f"but max_sequence_length is {self._length}. Call reset() to abandon the episode."
            )
        if not window.last:
            return []
        rows = self._rows(window)
        if self._padding_fn is not None:
            rows += [self._padding(rows[0], self._padding_fn)] * (self._length - len(rows))
        return [self._item(rows)]


def _end_behavior(named: Any, pad: bool | None, split: bool | None) -> EndBehavior:
    if named is not None:
        if (pad, split) != (None, None):
            raise UsageError(
                "Give end_of_episode_behavior, or pad_end_of_episode and break_end_of_episode, "
                "not both."
            )
        name = str(getattr(named, "name", named)).upper()
        if name not in EndBehavior.__members__:
            raise unknown("end_of_episode_behavior", name, EndBehavior.__members__)
        return EndBehavior[name]
    if split is None or split:
        return EndBehavior.ZERO_PAD if pad is None or pad else EndBehavior.TRUNCATE
    return EndBehavior.CONTINUE
