"""Environments by name."""

from typing import TYPE_CHECKING

from berus.environments.bsuite import load_bsuite
from berus.environments.checker import check
from berus.environments.source import load
from berus.environments.vector import VectorEnvironment
from berus.lazy import lazy_exports

if TYPE_CHECKING:
    from berus.environments.gymnasium_adapter import to_gymnasium

__all__ = [
    "VectorEnvironment",
    "check",
    "load",
    "load_bsuite",
    "to_gymnasium",
]

__getattr__ = lazy_exports(__name__, {"to_gymnasium": "berus.environments.gymnasium_adapter"})
