"""Checks and copies what an actor hands over."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dm_env
import numpy as np

from berus.errors import Mismatch
from berus.layout import Layout, is_nest, keys_of, rebuilder
from berus.replay.items import Ref
from berus.types import NestedArray, NestedSpec

_NOTHING: Any = ()


class Inputs:
    """The layout of each input: as declared, or else as that input first came.

    With `floats`, an undeclared input that first came as integers may later be any number.
    """

    def __init__(
        self, declared: Mapping[str, NestedSpec] | None = None, *, floats: bool = False
    ) -> None:
        self._floats = floats
        self._discount_seen: NestedArray = None
        self.layouts = {name: Layout.of_spec(spec) for name, spec in (declared or {}).items()}
        self._usual: tuple[Layout, Layout, Layout, Layout, Layout, Ref | None] | None = None

    @contextlib.contextmanager
    def unchanged_on_error(self) -> Iterator[None]:
        """Keeps a refused call from settling any layout."""
        known, seen = self.layouts.copy(), self._discount_seen
        try:
            yield
        except BaseException:
            self.layouts, self._discount_seen, self._usual = known, seen, None
            raise

    def take(self, name: str, value: NestedArray) -> Ref:
        """A checked copy of `value`."""
        try:
            layout = self.layouts.get(name)
            if layout is None:
                like = () if name == "extras" and value is None else value
                layout = self.layouts[name] = Layout.of_value(like, floats=self._floats)
            return Ref(layout, layout.pack(value))
        except Mismatch as error:
            raise error.within(name) from None

    def take_step(
        self, action: Any, timestep: dm_env.TimeStep, extras: Any, broadcast: bool = False
    ) -> tuple[Ref, Ref, Ref, Ref, Ref]:
        """The action, reward, discount, next observation and extras of one step.

        With `broadcast`, the reward and the discount get the structure that they share, and the
        reward gets the shape of their product.
        """
        if self._usual is not None:
            # The common case, without the cost of naming each field. A fault is named below.
            a, r, d, o, e, no_extras = self._usual
            try:
                reward, discount = r.pack(timestep.reward), d.pack(timestep.discount)
                if math.isfinite(reward[0] + discount[0]):
                    return (
                        Ref(a, a.pack(action)),
                        Ref(r, reward),
                        Ref(d, discount),
                        Ref(o, o.pack(timestep.observation)),
                        no_extras if no_extras and extras is _NOTHING else Ref(e, e.pack(extras)),
                    )
            except Mismatch:
                pass
        with self.unchanged_on_error():
            refs = (
                self.take("action", action),
                *self._take_outcome(timestep, broadcast),
                self.take("observation", timestep.observation),
                self.take("extras", extras),
            )
        a, r, d, o, e = (ref.layout for ref in refs)
        if r.is_scalar and d.is_scalar:
            self._usual = a, r, d, o, e, (refs[-1] if extras is _NOTHING else None)
        return refs

    def _take_outcome(self, timestep: dm_env.TimeStep, broadcast: bool) -> tuple[Ref, Ref]:
        reward, discount = timestep.reward, timestep.discount
        if "discount" not in self.layouts:
            own_reward = _layout_of("reward", reward).zeros()
            own_discount = _layout_of("discount", discount).zeros()
            if broadcast:
                own_discount = spread(own_discount, own_reward)
                own_reward = _widened(own_reward, own_discount)
            self.layouts.setdefault("reward", Layout.of_value(own_reward))
            self.layouts["discount"] = Layout.of_value(own_discount)
        layout = self.layouts["discount"]
        taken = self._finite("discount", filled_discount(discount, layout.spec))
        if broadcast:
            # A plain number, the default of dm_env's helpers, hides the structure of the discount.
            if not _is_number(discount):
                self._discount_seen = discount if is_nest(layout.spec) else taken.leaves[0]
            elif self._discount_seen is None and timestep.mid():
                self._discount_seen = 0.0
            seen = self._discount_seen
            reward = _widened(reward, layout.zeros() if seen is None else seen)
        return self._finite("reward", reward), taken

    def _finite(self, name: str, value: NestedArray) -> Ref:
        ref = self.take(name, value)
        check_finite(name, ref)
        return ref


def check_finite(name: str, ref: Ref) -> None:
    for index, leaf in enumerate(ref.leaves):
        if not np.isfinite(leaf).all():
            raise Mismatch(f"is {leaf}; it must be finite.", name + ref.layout.paths()[index])


def spread(value: Any, like: Any) -> Any:
    """`value`, with any leaf repeated where `like` has a whole nest."""
    if not is_nest(like):
        return value
    if not is_nest(value):
        return rebuilder(like)([spread(value, like[key]) for key in keys_of(like)])
    if list(keys_of(value)) != list(keys_of(like)):
        return value
    return rebuilder(value)([spread(value[key], like[key]) for key in keys_of(value)])


def _layout_of(name: str, value: NestedArray) -> Layout:
    try:
        return Layout.of_value(value, floats=True)
    except Mismatch as error:
        raise error.within(name) from None


def _is_number(value: Any) -> bool:
    return value is not None and not is_nest(value) and np.ndim(value) == 0


def _map_spread(function: Callable[[Any, Any], Any], value: Any, like: Any) -> Any:
    """`function` of each leaf of `value` and its part of `like`. Misfits are left for `pack`."""
    if not is_nest(like):
        return value if is_nest(value) else function(value, like)
    value = spread(value, like)
    if list(keys_of(value)) != list(keys_of(like)):
        return value
    return rebuilder(value)([_map_spread(function, value[k], like[k]) for k in keys_of(value)])


def filled_discount(discount: Any, spec: NestedSpec) -> Any:
    """Repeats a number over a nested or shaped spec: `dm_env.termination` gives a plain 0.0."""

    def fill(leaf: Any, like: Any) -> Any:
        return np.full(like.shape, leaf) if like.shape and _is_number(leaf) else leaf

    return _map_spread(fill, discount, spec)


def _widened(reward: Any, discount: Any) -> Any:
    """`reward` with the structure and the shapes that multiplying by `discount` gives."""

    def widen(leaf: Any, factor: Any) -> Any:
        if np.ndim(factor) == 0:
            return leaf
        try:
            return np.broadcast_arrays(leaf, factor)[0]
        except ValueError:
            shapes = f"has shape {np.shape(leaf)}, and discount has shape {np.shape(factor)}"
            raise Mismatch(f"{shapes}. They must broadcast together.", "reward") from None

    return _map_spread(widen, reward, spread(discount, reward))
