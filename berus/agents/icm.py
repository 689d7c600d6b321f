"""The intrinsic curiosity module (Pathak et al. 2017), on PPO.

The intrinsic reward is the error of a forward model that predicts the next observation's features.
Those features are trained by an inverse model, so they leave out what the agent cannot influence.
`parts.ForwardError` computes the reward and trains both models.

The paper's learner is A3C. Here the bonus is divided by the standard deviation of its discounted
sum, and by default it has a value head of its own.
"""

import dataclasses
from collections.abc import Sequence

from berus.agents.parts import ForwardError, Part
from berus.agents.ppo import PPO, PPOConfig
from berus.config import Count, Fraction, NonNegative

__all__ = ["ICM", "BonusConfig", "ICMConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class BonusConfig(PPOConfig):
    """The options of `PPO` with an exploration bonus."""

    entropy_cost: NonNegative = 0.001
    bonus_weight: NonNegative = 1.0
    """Weight of the intrinsic advantage, which is the bonus's."""
    bonus_discount: Fraction = 0.99
    """Gamma of the bonus."""
    feature_size: Count = 64
    """Width of the features whose prediction error is the bonus."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ICMConfig(BonusConfig):
    """The options of `ICM`."""

    bonus_head: bool = True
    """The bonus has a value head of its own. Otherwise it is added to the reward."""


class ICM(PPO):
    """PPO that seeks outcomes that its forward model gets wrong (Pathak et al. 2017)."""

    Config = ICMConfig

    def make_parts(self) -> Sequence[Part]:
        config = self.config
        bonus = ForwardError(
            feature_size=config.feature_size,
            weight=config.bonus_weight,
            discount=config.bonus_discount,
            own_head=config.bonus_head,
        )
        return [*super().make_parts(), bonus]
