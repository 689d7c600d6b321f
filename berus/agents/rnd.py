"""Random network distillation (Burda et al. 2019), on PPO.

The intrinsic reward is a predictor's error in matching a fixed random network on the next
observation, which is large for observations unlike those that it has trained on. That reward has a
value head of its own, and its return runs through the ends of episodes. `parts.Distillation`
computes it and trains the predictor.

The paper clips the environment's reward. Here it is normalised as in `PPO`, which makes a tiny,
frequent reward as strong as the bonus. Set `normalize_rewards` to false for such a task.
"""

import dataclasses
from collections.abc import Sequence

from berus.agents.icm import BonusConfig
from berus.agents.parts import Distillation, Part
from berus.agents.ppo import PPO
from berus.config import Fraction, Natural, NonNegative, Positive

__all__ = ["RND", "RNDConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RNDConfig(BonusConfig):
    """The options of `RND`."""

    discount: Fraction = 0.999
    reward_weight: NonNegative = 2.0
    warm_up_steps: Natural = 1_000
    """Random steps at the start, which only initialise the bonus's observation normalisation."""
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
