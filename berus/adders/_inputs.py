"""Checks and copies what an actor hands over."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import dm_env
import numpy as np

from berus._layout import Layout, Mismatch, is_nest, keys_of, rebuilder
from berus.replay._items import Ref
from berus.types import NestedArray, NestedSpec

_NOTHING: Any = ()


class Inputs:
    """The layout of each input: as declared, or else as that input first came."""

    def __init__(self, declared: Mapping[str, NestedSpec] | None = None) -> None:
        self.layouts = {name: Layout.of_spec(spec) for name, spec in (declared or {}).items()}
        self._usual: tuple[Layout, Layout, Layout, Layout, Layout, Ref | None] | None = None

    @contextlib.contextmanager
    def unchanged_on_error(self) -> Iterator[None]:
        """Keeps a refused call from settling any layout."""
        known = self.layouts.copy()
        try:
            yield
        except BaseException:
            self.layouts, self._usual = known, None
            raise

    def take(self, name: str, value: NestedArray) -> Ref:
        """A checked copy of `value`."""
        try:
            layout = self.layouts.get(name)
            if layout is None:
                layout = self.layouts[name] = Layout.of_value(value)
            return Ref(layout, layout.pack(value))
        except Mismatch as error:
            raise error.within(name) from None

    def take_step(
        self, action: Any, timestep: dm_env.TimeStep, extras: Any, broadcast: bool = False
    ) -> tuple[Ref, Ref, Ref, Ref, Ref]:
        """The action, reward, discount, next observation and extras of one step.

        With `broadcast`, the reward and the discount get the structure that they share.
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
        if "reward" not in self.layouts or "discount" not in self.layouts:
            like = {"reward": reward, "discount": discount}
            if broadcast:
                like = {"reward": spread(reward, discount), "discount": spread(discount, reward)}
            for name, value in like.items():
                try:
                    self.layouts.setdefault(name, Layout.of_value(value, floats=True))
                except Mismatch as error:
                    raise error.within(name) from None
        return self._finite("reward", reward, broadcast), self._finite("discount", discount, True)

    def _finite(self, name: str, value: NestedArray, broadcast: bool) -> Ref:
        layout = self.layouts[name]
        ref = self.take(name, _fill(value, layout.spec, name) if broadcast else value)
        for index, leaf in enumerate(ref.leaves):
            if not np.isfinite(leaf).all():
                raise Mismatch(f"is {leaf}; it must be finite.", name + layout.paths()[index])
        return ref


def spread(value: Any, like: Any) -> Any:
    """`value`, with any leaf repeated where `like` has a whole nest."""
    if not is_nest(like):
        return value
    if not is_nest(value):
        return rebuilder(like)([spread(value, like[key]) for key in keys_of(like)])
    if list(keys_of(value)) != list(keys_of(like)):
        return value
    return rebuilder(value)([spread(value[key], like[key]) for key in keys_of(value)])


def _fill(value: Any, spec: NestedSpec, name: str) -> Any:
    """Repeats a scalar over a nested or shaped spec: `dm_env.termination` gives a plain 0.0."""
    if not is_nest(spec):
        scalar = (
            name == "discount" and bool(spec.shape) and not is_nest(value) and np.ndim(value) == 0
        )
        return np.full(spec.shape, value) if scalar else value
    value = spread(value, spec)
    if list(keys_of(value)) != list(keys_of(spec)):
        return value
    return rebuilder(value)([_fill(value[key], spec[key], name) for key in keys_of(value)])
