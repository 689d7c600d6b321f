"""Reads bsuite results, scores them and draws the report."""

from typing import TYPE_CHECKING

from berus.lazy import lazy_exports

if TYPE_CHECKING:
    from berus.scorecard.reports import Report, report

__all__ = ["Report", "report"]

__getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, "berus.scorecard.reports"))
