"""The algorithms, one to a module, and what is needed to write another."""

from typing import TYPE_CHECKING

from berus.agents.actors import Agent, FeedForwardActor, RecurrentActor, VariableClient
from berus.agents.builder import ActorCore, AgentBuilder
from berus.agents.definition import AgentDefinition, Loss, NumpyDefinition, Objective, Update
from berus.agents.experience import (
    Queued,
    ReplayConfig,
    Replayed,
    Rollout,
    RolloutConfig,
    Rollouts,
    SideTable,
    masked_sequences,
)
from berus.agents.policy import Decision, Noise, Policy, PolicyContext, Situation
from berus.agents.runtime.agent import DefinedAgent
from berus.agents.runtime.loaded_policy import LoadedPolicy, load_policy
from berus.agents.runtime.making import make_agent
from berus.agents.runtime.registry import BUILT_IN
from berus.agents.runtime.saved_policy import PolicyActor
from berus.agents.runtime.teams import make_team
from berus.lazy import lazy_exports

if TYPE_CHECKING:
    from berus.agents import exploration, parts, sequences, traced_policy
    from berus.agents.a2c import A2C, A2CConfig
    from berus.agents.a3c import A3C, A3CConfig
    from berus.agents.actor_critic import ActorCritic, ActorCriticConfig
    from berus.agents.actor_critic_rnn import ActorCriticRNN, ActorCriticRNNConfig
    from berus.agents.agent57 import Agent57, Agent57Config
    from berus.agents.bayesian_dqn import BayesianDQN, BayesianDQNConfig
    from berus.agents.bc import BC, BCConfig
    from berus.agents.boot_dqn import BootDQN, BootDQNConfig
    from berus.agents.bsuite_specialist import BsuiteSpecialist, BsuiteSpecialistConfig
    from berus.agents.d4pg import D4PG, D4PGConfig
    from berus.agents.ddpg import DDPG, DDPGConfig
    from berus.agents.dqn import DQN, DQNConfig
    from berus.agents.empowerment import Empowerment, EmpowermentConfig
    from berus.agents.exploration import epsilon_greedy
    from berus.agents.generalist import Generalist, GeneralistConfig
    from berus.agents.icm import ICM, ICMConfig
    from berus.agents.imagination import Imagination, ImaginationConfig
    from berus.agents.impala import IMPALA, IMPALAConfig
    from berus.agents.iql import IQL, IQLConfig
    from berus.agents.mcts import MCTS, MCTSConfig
    from berus.agents.mpo import MPO, MPOConfig
    from berus.agents.nstep_q import NStepQ, NStepQConfig
    from berus.agents.ppo import PPO, PPOConfig
    from berus.agents.pwil import PWIL, PWILConfig, PWILOnDDPG, PWILOnDDPGConfig
    from berus.agents.r2d2 import R2D2, R2D2Config
    from berus.agents.randal import RANDAL, RANDALConfig
    from berus.agents.random_agent import Random
    from berus.agents.rnd import RND, RNDConfig
    from berus.agents.sac import SAC, SACConfig
    from berus.agents.sarsa_lambda import SarsaLambda, SarsaLambdaConfig
    from berus.agents.td3 import TD3, TD3Config
    from berus.agents.traced_policy import TracedPolicy
    from berus.agents.ucb import UCB, UCBConfig
    from berus.agents.unreal import UNREAL, UNREALConfig

__all__ = [
    "A2C",
    "A3C",
    "BC",
    "D4PG",
    "DDPG",
    "DQN",
    "ICM",
    "IMPALA",
    "IQL",
    "MCTS",
    "MPO",
    "PPO",
    "PWIL",
    "R2D2",
    "RANDAL",
    "RND",
    "SAC",
    "TD3",
    "UCB",
    "UNREAL",
    "A2CConfig",
    "A3CConfig",
    "ActorCore",
    "ActorCritic",
    "ActorCriticConfig",
    "ActorCriticRNN",
    "ActorCriticRNNConfig",
    "Agent",
    "Agent57",
    "Agent57Config",
    "AgentBuilder",
    "AgentDefinition",
    "BCConfig",
    "BayesianDQN",
    "BayesianDQNConfig",
    "BootDQN",
    "BootDQNConfig",
    "BsuiteSpecialist",
    "BsuiteSpecialistConfig",
    "D4PGConfig",
    "DDPGConfig",
    "DQNConfig",
    "Decision",
    "DefinedAgent",
    "Empowerment",
    "EmpowermentConfig",
    "FeedForwardActor",
    "Generalist",
    "GeneralistConfig",
    "ICMConfig",
    "IMPALAConfig",
    "IQLConfig",
    "Imagination",
    "ImaginationConfig",
    "LoadedPolicy",
    "Loss",
    "MCTSConfig",
    "MPOConfig",
    "NStepQ",
    "NStepQConfig",
    "Noise",
    "NumpyDefinition",
    "Objective",
    "PPOConfig",
    "PWILConfig",
    "PWILOnDDPG",
    "PWILOnDDPGConfig",
    "Policy",
    "PolicyActor",
    "PolicyContext",
    "Queued",
    "R2D2Config",
    "RANDALConfig",
    "RNDConfig",
    "Random",
    "RecurrentActor",
    "ReplayConfig",
    "Replayed",
    "Rollout",
    "RolloutConfig",
    "Rollouts",
    "SACConfig",
    "SarsaLambda",
    "SarsaLambdaConfig",
    "SideTable",
    "Situation",
    "TD3Config",
    "TracedPolicy",
    "UCBConfig",
    "UNREALConfig",
    "Update",
    "VariableClient",
    "epsilon_greedy",
    "exploration",
    "load_policy",
    "make_agent",
    "make_team",
    "masked_sequences",
    "parts",
    "sequences",
    "traced_policy",
]

_MODULES = {name: module for module, name in (e.path.split(":") for e in BUILT_IN.values())}

# Most of these import TensorFlow.
__getattr__ = lazy_exports(
    __name__,
    {
        **_MODULES,
        **{f"{name}Config": module for name, module in _MODULES.items()},
        **{
            name: f"{__name__}.{name}"
            for name in ("exploration", "parts", "sequences", "traced_policy")
        },
        "ActorCritic": "berus.agents.actor_critic",
        "ActorCriticConfig": "berus.agents.actor_critic",
        "TracedPolicy": "berus.agents.traced_policy",
        "epsilon_greedy": "berus.agents.exploration",
    },
)
