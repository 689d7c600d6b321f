"""Environments by name."""

from berus.environments._bsuite import load_bsuite

__all__ = ["load_bsuite"]
