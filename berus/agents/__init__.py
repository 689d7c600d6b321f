"""The algorithms, and the acting and learning machinery that they share."""

from typing import TYPE_CHECKING

from berus._lazy import lazy_exports
from berus.agents._acme import Agent, FeedForwardActor, RecurrentActor, VariableClient
from berus.agents._agent import make_agent
from berus.agents._definition import AgentDefinition, Decision, Loss, Objective, Situation, Update
from berus.agents._experience import (
    Queued,
    ReplayConfig,
    Replayed,
    Rollout,
    RolloutConfig,
    Rollouts,
    SideTable,
)
from berus.agents._saved_policy import load_policy
from berus.agents._teams import make_team

if TYPE_CHECKING:
    from berus.agents import parts
    from berus.agents._algorithms.a2c import A2C
    from berus.agents._algorithms.ddpg import DDPG
    from berus.agents._algorithms.dqn import DQN
    from berus.agents._algorithms.ppo import PPO
    from berus.agents._algorithms.sac import SAC
    from berus.agents._exploration import epsilon_greedy

__all__ = [
    "A2C",
    "DDPG",
    "DQN",
    "PPO",
    "SAC",
    "Agent",
    "AgentDefinition",
    "Decision",
    "FeedForwardActor",
    "Loss",
    "Objective",
    "Queued",
    "RecurrentActor",
    "ReplayConfig",
    "Replayed",
    "Rollout",
    "RolloutConfig",
    "Rollouts",
    "SideTable",
    "Situation",
    "Update",
    "VariableClient",
    "epsilon_greedy",
    "load_policy",
    "make_agent",
    "make_team",
    "parts",
]

# These import TensorFlow.
__getattr__ = lazy_exports(
    __name__,
    {
        **{
            name: f"berus.agents._algorithms.{name.lower()}"
            for name in ("A2C", "DDPG", "DQN", "PPO", "SAC")
        },
        "epsilon_greedy": "berus.agents._exploration",
        "parts": "berus.agents.parts",
    },
)
