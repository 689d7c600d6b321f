"""PPO with random network distillation."""

import dataclasses
from collections.abc import Sequence

from berus.agents.icm import BonusConfig
from berus.agents.parts import Distillation, Part
from berus.agents.ppo import PPO
from berus.config import Fraction, Natural, NonNegative, Positive

__all__ = ["RND", "RNDConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RNDConfig(BonusConfig):
    discount: Fraction = 0.999
    reward_weight: NonNegative = 2.0
    warm_up_steps: Natural = 1_000
    """Random steps that only gather the statistics which whiten the bonus's input."""
    keep_probability: Fraction = 1.0
    """Share of the steps that the predictor trains on. Lower it with many environments."""
    predictor_learning_rate: Positive = 1e-4
    """Adam's step size for the predictor."""


class RND(PPO):
    """PPO that seeks observations that it has seldom seen (Burda et al. 2019)."""

    Config = RNDConfig

    def make_parts(self) -> Sequence[Part]:
        config = self.config
        bonus = Distillation(
            feature_size=config.feature_size,
            weight=config.bonus_weight,
            discount=config.bonus_discount,
            warm_up_steps=config.warm_up_steps,
            keep_probability=config.keep_probability,
            learning_rate=config.predictor_learning_rate,
        )
        return [*super().make_parts(), bonus]
