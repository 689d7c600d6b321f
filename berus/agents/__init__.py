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

if TYPE_CHECKING:
    from berus.agents._algorithms.dqn import DQN
    from berus.agents._exploration import epsilon_greedy

__all__ = [
    "DQN",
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
]

# These import TensorFlow.
__getattr__ = lazy_exports(
    __name__, {"DQN": "berus.agents._algorithms.dqn", "epsilon_greedy": "berus.agents._exploration"}
)
