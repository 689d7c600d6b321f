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


class Inputs:
    """The layout of each input: as declared, or else as that input first came."""

    def __init__(self, declared: Mapping[str, NestedSpec] | None = None) -> None:
        self.layouts = {name: Layout.of_spec(spec) for name, spec in (declared or {}).items()}

    @contextlib.contextmanager
    def unchanged_on_error(self) -> Iterator[None]:
        """Keeps a refused call from settling any layout."""
        known = self.layouts.copy()
        try:
            yield
        except BaseException:
            self.layouts = known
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

    def take_outcome(self, timestep: dm_env.TimeStep, *, broadcast: bool) -> tuple[Ref, Ref]:
        """The reward and the discount. With `broadcast`, both in the structure that they share."""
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
        if layout.is_scalar:
            ref = self.take(name, value)
            if math.isfinite(ref.leaves[0]):
                return ref
        else:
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
        scalar = name == "discount" and not is_nest(value) and np.ndim(value) == 0
        return np.full(spec.shape, value) if scalar else value
    value = spread(value, spec)
    if list(keys_of(value)) != list(keys_of(spec)):
        return value
    return rebuilder(value)([_fill(value[key], spec[key], name) for key in keys_of(value)])
