"""Stops a NaN or an infinity where it enters, before anything stores it or acts on it."""

from math import isfinite
from typing import Any

import dm_env
import numpy as np

from berus.layout import is_nest, named_leaves

_FLOATS = frozenset({float, np.float32, np.float64})
_FEW = 512
_HIGH_BYTES = {np.dtype(f"<f{size}"): slice(size - 1, None, size) for size in (4, 8)}
"""Those with the sign and the top of the exponent, whose bits are all 1 in what is not finite."""


class NotFinite(FloatingPointError, ValueError):
    """The environment gave a NaN or an infinity. The agent has not used it, and is unchanged."""

    names_step = False
    """Whether the message already says at which step."""


def is_finite(value: Any) -> bool:
    """For any nest. Every step comes through here, so the usual types come first."""
    kind = type(value)
    if kind in _FLOATS:
        return isfinite(value)
    if kind is np.ndarray:
        # Between other work, a call into NumPy takes several times as long as these few into bytes.
        if value.size <= _FEW and (where := _HIGH_BYTES.get(value.dtype)):
            high = value.tobytes()[where]
            if 0x7F not in high and 0xFF not in high:
                return True
        # A sum of squares takes a third of the time of `np.isfinite`, but it may overflow.
        return bool(
            value.dtype.kind != "f" or isfinite(np.vdot(value, value)) or np.isfinite(value).all()
        )
    if value is None or kind is int:
        return True
    if is_nest(value):
        return all(map(is_finite, value.values() if hasattr(value, "values") else value))
    # A tensor that NumPy cannot read, such as one on a GPU, is not checked.
    try:
        return is_finite(np.asarray(value))
    except (TypeError, ValueError, RuntimeError):
        return True


def are_plainly_nonnegative(array: Any) -> bool:
    """A quick test of floats. If it passes, all are finite and none is below 0."""
    high = array.tobytes()[_HIGH_BYTES.get(array.dtype, slice(0))]
    return len(high) == array.size and high.isascii() and 0x7F not in high


def first_fault(name: str, value: Any, *, infinity: bool = True) -> str | None:
    """Such as "observation['speed'][2] is nan". Without `infinity`, only NaN counts."""
    for path, leaf in named_leaves(value, name):
        if not is_finite(leaf):
            array = np.asarray(leaf)
            for place in np.argwhere(~np.isfinite(array) if infinity else np.isnan(array)):
                return f"{path}{place.tolist() or ''} is {array[tuple(place)]}"
    return None


def check_timestep(timestep: dm_env.TimeStep, step: int, *, infinity: bool = True) -> None:
    _, reward, discount, observation = timestep
    are_floats = type(reward) is float and type(discount) is float
    are_finite = isfinite(reward + discount) if are_floats else all(map(is_finite, timestep[1:3]))
    if are_finite and is_finite(observation):
        return
    if timestep.first():  # Its reward and discount mean nothing.
        reward = discount = None
    for name, value in ("observation", observation), ("reward", reward), ("discount", discount):
        if fault := first_fault(name, value, infinity=infinity):
            when = f"in the reset before step {step:,}" if timestep.first() else f"at step {step:,}"
            raise not_finite(fault, when)


def not_finite(fault: str, when: str) -> NotFinite:
    error = NotFinite(
        f"The environment's {fault} {when}. Mend the environment, or wrap it so that it gives a "
        "finite number there."
    )
    error.names_step = True
    return error


def diverged(what: str, value: float, updates: int) -> FloatingPointError:
    return FloatingPointError(
        f"{what} became {value} by update {updates}. Try a lower learning rate, or smaller rewards "
        "and observations."
    )
