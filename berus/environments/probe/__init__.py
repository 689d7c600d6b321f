"""`probe:NAME`: small tasks that each need one ability, so that a failure says which is missing.

A probe's fields are its options. The seed draws its episodes and never changes the task, so a
policy that is trained under one seed can be evaluated under another.
"""

from collections.abc import Mapping
from typing import Any

import dm_env

from berus.config import make_config
from berus.environments.probe.base import Probe
from berus.environments.probe.basic import (
    Continuous,
    Dials,
    Discounting,
    Exploration,
    Memory,
    Mixed,
    Pixels,
    Value,
)
from berus.environments.probe.grids import Maze, Navigation
from berus.errors import unknown

PROBES: dict[str, type[Probe]] = {
    kind.__name__.lower(): kind
    for kind in (
        Value,
        Discounting,
        Memory,
        Exploration,
        Continuous,
        Dials,
        Mixed,
        Pixels,
        Maze,
        Navigation,
    )
}


def load(task: str, seed: int, options: Mapping[str, Any]) -> dm_env.Environment:
    if task not in PROBES:
        raise unknown("probe", task, PROBES)
    probe = make_config(PROBES[task], options)
    probe.seed(seed)
    return probe
