"""Primal Wasserstein imitation learning (Dadashi et al. 2021).

`PWILAdder` replaces each step's reward with one that falls with the cost of matching the step to
the demonstrations' steps, each of which can be used up once in an episode. SAC or DDPG then learns
from those rewards as usual. Logs and evaluation still report the environment's own reward.

The paper's learner is D4PG, and its replay starts with the demonstrations in it.
"""

import dataclasses
from typing import Any

from berus.adders import Adder, PWILAdder, load_episodes
from berus.agents.ddpg import DDPG, DDPGConfig
from berus.agents.definition import AgentDefinition
from berus.agents.experience import Experience, Replayed
from berus.agents.sac import SAC, SACConfig
from berus.config import Count, Positive
from berus.errors import UsageError

__all__ = ["PWIL", "ImitationConfig", "PWILConfig", "PWILMixin", "PWILOnDDPG", "PWILOnDDPGConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImitationConfig:
    """The options of the imitation reward."""

    demonstrations: str = ""
    """A file of episodes, as `berus evaluate --record` writes it. It must be given."""
    episode_length: Count | None = None
    """Steps in which an episode uses up the demonstrations; by default, those of the longest."""
    reward_scale: Positive = 5.0
    """Alpha: the reward for a step that the expert also took."""
    reward_sharpness: Positive = 5.0
    """Beta: how fast that reward falls with the distance from the expert's steps."""
    use_actions: bool = True
    """Matches the expert's actions as well as its observations."""
    subsampling: Count = 1
    """Keeps one expert step in so many."""


class PWILMixin(AgentDefinition):
    """Makes an agent that learns from replay imitate demonstrations.

    List it before that agent among the bases, and add `ImitationConfig` to the Config's.
    """

    def experience(self) -> Experience:
        """The agent's own experience, with a `PWILAdder` in front of its adder."""
        config, experience = self.config, super().experience()
        if not isinstance(experience, Replayed):
            raise TypeError(f"PWILMixin needs a base of {type(self).__name__} that uses Replayed.")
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
                experience.adder(replay),
                episodes,
                episode_length=config.episode_length,
                alpha=config.reward_scale,
                beta=config.reward_sharpness,
                use_actions=config.use_actions,
                subsampling=config.subsampling,
            )

        return dataclasses.replace(experience, adder=adder)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PWILConfig(ImitationConfig, SACConfig):
    """The options of `PWIL`."""


class PWIL(PWILMixin, SAC):
    """sac that imitates recorded episodes, and never sees a reward (Dadashi et al. 2021)."""

    Config = PWILConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class PWILOnDDPGConfig(ImitationConfig, DDPGConfig):
    """The options of `PWILOnDDPG`."""


class PWILOnDDPG(PWILMixin, DDPG):
    """pwil with ddpg in the place of sac."""

    Config = PWILOnDDPGConfig
