"""Imitation: sac or ddpg on a reward that is made from demonstrations."""

import dataclasses
from typing import Any

from berus.adders import Adder, PWILAdder, load_episodes
from berus.agents.continuous_control import ContinuousControl
from berus.agents.ddpg import DDPG, DDPGConfig
from berus.agents.experience import Replayed
from berus.agents.sac import SAC, SACConfig
from berus.config import Count, Positive
from berus.errors import UsageError

__all__ = ["PWIL", "PWILConfig", "PWILOnDDPG", "PWILOnDDPGConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ImitationConfig:
    demonstrations: str = ""
    """A file of episodes, as `berus evaluate --record` writes it. It must be given."""
    episode_length: Count | None = None
    """Steps in which an episode uses up the demonstrations; by default, those of the longest."""
    reward_scale: Positive = 5.0
    """Alpha: the reward for a step that the expert also took."""
    reward_sharpness: Positive = 5.0
    """Beta: how fast that reward falls with the distance from the expert's steps."""
    use_actions: bool = True
    """Otherwise it imitates the observations alone."""
    subsampling: Count = 1
    """Keeps one expert step in so many."""


class _Imitating(ContinuousControl):
    def experience(self) -> Replayed:
        config, plan = self.config, super().experience()
        if not config.demonstrations:
            raise UsageError(
                "Imitation needs episodes to imitate. Record some with `berus evaluate DIR "
                "--record FILE`, and add --set demonstrations=FILE."
            )
        try:
            episodes = load_episodes(str(config.demonstrations))
        except OSError as error:
            raise UsageError(f"Cannot read {config.demonstrations}: {error.strerror}.") from None

        def adder(replay: Any) -> Adder:
            return PWILAdder(
                plan.adder(replay),
                episodes,
                episode_length=config.episode_length,
                alpha=config.reward_scale,
                beta=config.reward_sharpness,
                use_actions=config.use_actions,
                subsampling=config.subsampling,
            )

        return dataclasses.replace(plan, adder=adder)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PWILConfig(_ImitationConfig, SACConfig):
    pass


class PWIL(_Imitating, SAC):
    """sac that imitates recorded episodes, and never sees a reward (Dadashi et al. 2021)."""

    Config = PWILConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class PWILOnDDPGConfig(_ImitationConfig, DDPGConfig):
    pass


class PWILOnDDPG(_Imitating, DDPG):
    """pwil with ddpg in the place of sac."""

    Config = PWILOnDDPGConfig
