"""PPO with a curiosity bonus, and with imagination on top of that."""

import dataclasses
from collections.abc import Sequence

from berus._config import Count, Fraction, Natural, NonNegative, Positive
from berus.agents._algorithms.ppo import PPO, PPOConfig
from berus.agents.parts import Distillation, ForwardError, ImaginedRollouts, Part


@dataclasses.dataclass(frozen=True, kw_only=True)
class _BonusConfig(PPOConfig):
    entropy_cost: NonNegative = 0.001
    bonus_weight: NonNegative = 1.0
    """Share of the bonus in the advantage."""
    bonus_discount: Fraction = 0.99
    """Gamma of the bonus."""
    feature_size: Count = 64
    """Width of the features whose prediction error is the bonus."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ICMConfig(_BonusConfig):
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class RNDConfig(_BonusConfig):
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImaginationConfig(RNDConfig):
    horizon: Count = 5
    """Steps of an imagined rollout."""
    imagined_rollouts: Count = 32
    """Rollouts in each imagined update."""
    imagination_learning_rate: Positive = 1e-4
    """Adam's step size in those updates."""
    model_size: Count = 64
    """Width of the model's latent state."""


class Imagination(RND):
    """rnd with one more update after each real one, on rollouts that a learned model imagines."""

    Config = ImaginationConfig

    def make_parts(self) -> Sequence[Part]:
        config = self.config
        imagination = ImaginedRollouts(
            horizon=config.horizon,
            count=config.imagined_rollouts,
            learning_rate=config.imagination_learning_rate,
            model_size=config.model_size,
        )
        return [*super().make_parts(), imagination]
