"""Reinforcement learning agents, adders and replay for dm_env."""

from typing import TYPE_CHECKING

from berus.lazy import lazy_exports

if TYPE_CHECKING:
    from berus import specs, types
    from berus.core import Actor, Learner, Saveable, VariableSource
    from berus.errors import UsageError
    from berus.experiments import SweepError, bsuite, evaluate, train, tune
    from berus.exporting import export
    from berus.loops import EnvironmentLoop, ParallelLoop, TurnBasedLoop, VectorLoop
    from berus.scorecard import report
    from berus.specs import make_environment_spec, make_multi_agent_spec

__all__ = [
    "Actor",
    "EnvironmentLoop",
    "Learner",
    "ParallelLoop",
    "Saveable",
    "SweepError",
    "TurnBasedLoop",
    "UsageError",
    "VariableSource",
    "VectorLoop",
    "bsuite",
    "evaluate",
    "export",
    "make_environment_spec",
    "make_multi_agent_spec",
    "report",
    "specs",
    "train",
    "tune",
    "types",
]

_PACKAGES = (
    "adders",
    "agents",
    "datasets",
    "environments",
    "loggers",
    "loops",
    "losses",
    "networks",
    "readings",
    "replay",
    "specs",
    "suites",
    "testing",
    "types",
    "wrappers",
)

__getattr__ = lazy_exports(
    __name__,
    {
        "Actor": "berus.core",
        "EnvironmentLoop": "berus.loops",
        "Learner": "berus.core",
        "ParallelLoop": "berus.loops",
        "Saveable": "berus.core",
        "SweepError": "berus.experiments",
        "TurnBasedLoop": "berus.loops",
        "UsageError": "berus.errors",
        "VariableSource": "berus.core",
        "VectorLoop": "berus.loops",
        "bsuite": "berus.experiments",
        "evaluate": "berus.experiments",
        "export": "berus.exporting",
        "make_environment_spec": "berus.specs",
        "make_multi_agent_spec": "berus.specs",
        "report": "berus.scorecard",
        "train": "berus.experiments",
        "tune": "berus.experiments",
        **{name: f"berus.{name}" for name in _PACKAGES},
    },
)
