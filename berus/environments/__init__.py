"""Environments by name."""

from typing import TYPE_CHECKING

from berus._lazy import lazy_exports
from berus.environments._bsuite import load_bsuite
from berus.environments._check import check
from berus.environments._source import load
from berus.environments._vector import VectorEnvironment

if TYPE_CHECKING:
    from berus.environments._to_gymnasium import to_gymnasium

__all__ = [
    "VectorEnvironment",
    "check",
    "load",
    "load_bsuite",
    "to_gymnasium",
]

__getattr__ = lazy_exports(__name__, {"to_gymnasium": "berus.environments._to_gymnasium"})
