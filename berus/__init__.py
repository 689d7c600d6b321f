"""Reinforcement learning agents, adders and replay for dm_env."""

from typing import TYPE_CHECKING

from berus._lazy import lazy_exports

if TYPE_CHECKING:
    from berus import specs, types
    from berus._errors import UsageError
    from berus.core import Actor, Learner, Saveable, VariableSource
    from berus.experiments import SweepError, bsuite
    from berus.loops import EnvironmentLoop
    from berus.scorecard import report
    from berus.specs import make_environment_spec

__all__ = [
    "Actor",
    "EnvironmentLoop",
    "Learner",
    "Saveable",
    "SweepError",
    "UsageError",
    "VariableSource",
    "bsuite",
    "make_environment_spec",
    "report",
    "specs",
    "types",
]

_PACKAGES = (
    "adders",
    "agents",
    "environments",
    "loggers",
    "losses",
    "networks",
    "replay",
    "specs",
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
        "Saveable": "berus.core",
        "SweepError": "berus.experiments",
        "UsageError": "berus._errors",
        "VariableSource": "berus.core",
        "bsuite": "berus.experiments",
        "make_environment_spec": "berus.specs",
        "report": "berus.scorecard",
        **{name: f"berus.{name}" for name in _PACKAGES},
    },
)
