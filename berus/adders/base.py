"""What every table adder shares: order of calls, checks, history, priorities and delivery."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import dm_env

from berus.adders.adder import Adder, check_first, check_next, checked_function, is_given
from berus.adders.inputs import Inputs
from berus.config import Count, Natural, checked
from berus.errors import UsageError
from berus.layout import Layout
from berus.replay.backends import as_destination
from berus.replay.base import PriorityFns, SamePriority
from berus.replay.items import Ref, resolve
from berus.replay.table import DEFAULT_PRIORITY_TABLE, check_priority
from berus.types import NestedArray, NestedSpec, Step

_MAX_IN_FLIGHT_ITEMS = 32

_FLAG = Layout.of_value(True)
_new = tuple.__new__  # Half the cost of calling a named tuple's class.


@dataclasses.dataclass(slots=True)
class Window:
    """The latest part of an episode. Values are references; `.value` reads one."""

    steps: Sequence[Step]
    """Up to `history_length` steps, oldest first. The last one has just been added."""
    next_observation: Ref
    """The observation that the last step led to."""
    next_extras: Ref | None
    """With `use_next_extras`, the extras that came with `next_observation`."""
    count: int
    """The actions in the episode so far."""
    last: bool
    """Whether the episode has just ended."""


class BaseAdder(Adder):
    """Subclass this and define `items` to get an adder that works on every back end.

    A call that raises changes nothing, so it can be corrected and made again.

    Args:
        client: A replay, an `ItemList` or a `reverb.Client`.
        history_length: The steps that `items` needs to see; None for the whole episode.
        priority_fns: For each table to write to, a function from an item to its priority, or
            None for priority 1. By default, items go to `DEFAULT_PRIORITY_TABLE`.
        max_in_flight_items: Items that may be on their way to a Reverb server at one time.
            With 0, `add` returns only when its items have arrived.
        use_next_extras: Makes `extras` belong to the timestep that they come with instead of to
            the action. `add_first` then takes extras too.
    """

    _broadcasts_outcome: ClassVar[bool] = False

    def __init__(
        self,
        client: Any,
        history_length: int | None,
        *,
        priority_fns: PriorityFns | None = None,
        max_in_flight_items: int | None = None,
        use_next_extras: bool = False,
    ) -> None:
        in_flight = checked("max_in_flight_items", max_in_flight_items, Natural | None)
        self._synchronous = in_flight == 0
        self._history_length = checked("history_length", history_length, Count | None)
        self.use_next_extras = use_next_extras
        self._destination = as_destination(client)
        self._priority_fns = _checked_priority_fns(
            self._destination.default_priority_fns if priority_fns is None else priority_fns
        )
        self._writer = self._destination.make_writer(
            max_in_flight_items=_MAX_IN_FLIGHT_ITEMS if in_flight is None else max(in_flight, 1),
            rows_per_item=self._rows_per_item(),
        )
        self._inputs = Inputs()
        self._settled = False
        self._flags = Ref(_FLAG, (False,)), Ref(_FLAG, (True,))
        self._steps: list[Step] = []
        self._count = 0
        self._observation: Ref | None = None
        self._extras: Ref | None = None

    @abc.abstractmethod
    def items(self, window: Window) -> Iterable[Any]:
        """The items to write after an `add`.

        An item is a named tuple, tuple or dict. Each field is a reference from `window`, a `Stack`
        of references, or a computed value.
        """

    def add_first(self, timestep: dm_env.TimeStep, extras: NestedArray = ()) -> None:
        check_first(timestep, self._observation is not None)
        if not self.use_next_extras and is_given(extras):
            raise ValueError("add_first takes extras only if the adder has use_next_extras=True.")
        if not self._settled:
            self._inputs = Inputs(self._declared_inputs())
        observation = self._inputs.take("observation", timestep.observation)
        self._extras = self._inputs.take("extras", extras) if self.use_next_extras else None
        self._observation = observation

    def add(
        self, action: NestedArray, next_timestep: dm_env.TimeStep, extras: NestedArray = ()
    ) -> None:
        last = check_next(next_timestep, self._observation is not None)
        if self._settled:
            self._add(action, next_timestep, extras, last)
        else:
            with self._inputs.unchanged_on_error():
                self._add(action, next_timestep, extras, last)
        if last:
            self._writer.end_episode()
        elif self._synchronous:
            self._writer.flush()

    def reset(self) -> None:
        self._forget_episode()
        self._writer.end_episode()

    def close(self) -> None:
        self._writer.flush()

    def _add(self, action: Any, timestep: dm_env.TimeStep, extras: Any, last: bool) -> None:
        action, reward, discount, observation, extras = self._inputs.take_step(
            action, timestep, extras, self._broadcasts_outcome
        )
        next_extras = None
        if self.use_next_extras:
            extras, next_extras = self._extras, extras
        steps, start = self._steps, self._flags[not self._count]
        oldest = steps.pop(0) if len(steps) == self._history_length else None
        steps.append(_new(Step, (self._observation, action, reward, discount, start, extras)))
        window = Window(steps, observation, next_extras, self._count + 1, last)
        try:
            entries = []
            for item in self.items(window):
                for table, fn in self._priority_fns.items():
                    priority = 1.0 if fn is None else _priority(fn, item, table)
                    entries.append((table, priority, item))
            if entries:
                self._writer.write(entries)
                self._settled = True
        except BaseException:
            steps.pop()
            if oldest is not None:
                steps.insert(0, oldest)
            raise
        self._count, self._observation, self._extras = window.count, observation, next_extras
        if last:
            self._episode_ended(window)
            self._forget_episode()

    def _declared_inputs(self) -> Mapping[str, NestedSpec]:
        signatures = [self._writer.signature(table) for table in self._priority_fns]
        known = [signature for signature in signatures if signature is not None]
        return self._input_specs(known[0]) if known else {}

    def _forget_episode(self) -> None:
        self._steps = []
        self._count = 0
        self._observation = self._extras = None

    def _input_specs(self, signature: NestedSpec) -> Mapping[str, NestedSpec]:
        """What a table's signature says of the inputs, so that the first ones are checked too."""
        return {}

    def _rows_per_item(self) -> int:
        """The rows that an item does not share with the item before it."""
        return 1

    def _episode_ended(self, window: Window) -> None:
        """Called once the episode's last items are accepted."""


def _priority(function: Callable[[Any], float], item: Any, table: str) -> float:
    reads_item = type(function) is not SamePriority
    return check_priority(function(resolve(item) if reads_item else None), table)


def _checked_priority_fns(priority_fns: PriorityFns | None) -> PriorityFns:
    if priority_fns is not None and not isinstance(priority_fns, Mapping):
        raise UsageError(
            f"priority_fns is {priority_fns!r}; expected a dict from table names to functions."
        )
    return {
        table: None if function is None else checked_function(f"priority_fns[{table!r}]", function)
        for table, function in (priority_fns or {DEFAULT_PRIORITY_TABLE: None}).items()
    }
