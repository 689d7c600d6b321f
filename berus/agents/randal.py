"""RANDAL (Hare 2019): random network distillation with UNREAL's auxiliary tasks.

It is `RND` with pixel control, reward prediction and value replay, all on one shared torso. Its
replay holds the environment's rewards only. It departs from the papers as `RND` and `UNREAL` do.
"""

import dataclasses
from collections.abc import Sequence

from berus.agents.parts import Part
from berus.agents.rnd import RND, RNDConfig
from berus.agents.unreal import AuxiliaryTasksConfig

__all__ = ["RANDAL", "RANDALConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RANDALConfig(AuxiliaryTasksConfig, RNDConfig):
    """The options of `RANDAL`."""

    shared_torso: bool = True


class RANDAL(RND):
    """rnd with UNREAL's three tasks (Hare 2019)."""

    Config = RANDALConfig

    def make_parts(self) -> Sequence[Part]:
        return [*super().make_parts(), *self.config.tasks()]
