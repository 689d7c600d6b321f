"""Whole experiments: sweeps, training runs, their folders and their processes."""

from typing import TYPE_CHECKING

from berus.lazy import lazy_exports

if TYPE_CHECKING:
    from berus.experiments.evaluate_run import evaluate
    from berus.experiments.sweep import SweepError, bsuite
    from berus.experiments.train_run import train

__all__ = ["SweepError", "bsuite", "evaluate", "train"]

__getattr__ = lazy_exports(
    __name__,
    {
        "SweepError": "berus.experiments.sweep",
        "bsuite": "berus.experiments.sweep",
        "evaluate": "berus.experiments.evaluate_run",
        "train": "berus.experiments.train_run",
    },
)
