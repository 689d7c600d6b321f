"""Reinforcement learning agents, adders and replay for dm_env."""

from typing import TYPE_CHECKING

from berus._lazy import lazy_exports

if TYPE_CHECKING:
    from berus import specs, types
    from berus._errors import UsageError
    from berus.core import Actor, Learner, Saveable, VariableSource
    from berus.specs import make_environment_spec

__all__ = [
    "Actor",
    "Learner",
    "Saveable",
    "UsageError",
    "VariableSource",
    "make_environment_spec",
    "specs",
    "types",
]

_PACKAGES = ("adders", "agents", "loggers", "replay", "specs", "testing", "types", "wrappers")

__getattr__ = lazy_exports(
    __name__,
    {
        "Actor": "berus.core",
        "Learner": "berus.core",
        "Saveable": "berus.core",
        "UsageError": "berus._errors",
        "VariableSource": "berus.core",
        "make_environment_spec": "berus.specs",
        **{name: f"berus.{name}" for name in _PACKAGES},
    },
)
