"""Whole experiments: sweeps, training runs, their folders and their processes."""

from typing import TYPE_CHECKING

from berus._lazy import lazy_exports

if TYPE_CHECKING:
    from berus.experiments._evaluate import evaluate
    from berus.experiments._sweep import SweepError, bsuite
    from berus.experiments._train import train

__all__ = ["SweepError", "bsuite", "evaluate", "train"]

__getattr__ = lazy_exports(
    __name__,
    {
        "SweepError": "berus.experiments._sweep",
        "bsuite": "berus.experiments._sweep",
        "evaluate": "berus.experiments._evaluate",
        "train": "berus.experiments._train",
    },
)
