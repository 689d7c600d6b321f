"""The built-in agents, and which environments they take."""

import pkgutil
from typing import Any

import numpy as np

from berus._errors import UsageError, unknown
from berus._layout import is_nest
from berus.agents._definition import AgentDefinition
from berus.specs import EnvironmentSpec

BUILT_IN = {
    "random": "uniform:Random",
    "generalist": "generalist:Generalist",
    "dqn": "dqn:DQN",
    "boot_dqn": "boot_dqn:BootDQN",
    "bayesian_dqn": "bayesian_dqn:BayesianDQN",
    "nstep_q": "nstep_q:NStepQ",
    "empowerment": "empowerment:Empowerment",
    "sarsa_lambda": "sarsa_lambda:SarsaLambda",
    "ucb": "ucb:UCB",
    "mcts": "mcts:MCTS",
    "r2d2": "r2d2:R2D2",
    "agent57": "agent57:Agent57",
    "ddpg": "ddpg:DDPG",
    "sac": "sac:SAC",
    "pwil": "pwil:PWIL",
    "pwil_ddpg": "pwil:PWILOnDDPG",
    "a2c": "a2c:A2C",
    "actor_critic_rnn": "a2c:ActorCriticRNN",
    "a3c": "a2c:A3C",
    "impala": "impala:IMPALA",
    "ppo": "ppo:PPO",
    "icm": "curious:ICM",
    "rnd": "curious:RND",
    "unreal": "unreal:UNREAL",
    "randal": "unreal:RANDAL",
    "imagination": "curious:Imagination",
}
"""Where each is, in `_ALGORITHMS`."""
_ALGORITHMS = "berus.agents._algorithms"

_ACTIONS = {
    "discrete": "one discrete action",
    "continuous": "bounded continuous actions",
    "multi-discrete": "several discrete actions",
    "other": "nested or unbounded actions",
}
_MOST_CHOICES = 10_000
"""An integer with a wider range than this is a quantity, not a choice."""


def load_definition(name: str) -> type[AgentDefinition]:
    if name not in BUILT_IN:
        raise unknown("agent", name, BUILT_IN)
    return pkgutil.resolve_name(f"{_ALGORITHMS}.{BUILT_IN[name]}")  # type: ignore[no-any-return]


def action_kind(spec: Any) -> str:
    if hasattr(spec, "num_values") and not is_nest(spec):
        return "discrete"
    if hasattr(spec, "minimum") and not is_nest(spec) and spec.dtype.kind == "f":
        bounded = np.isfinite(spec.minimum).all() and np.isfinite(spec.maximum).all()
        return "continuous" if bounded else "other"
    if hasattr(spec, "minimum") and not is_nest(spec):
        choices = np.max(spec.maximum.astype(float) - spec.minimum.astype(float))
        return "multi-discrete" if choices < _MOST_CHOICES else "other"
    return "other"


def describe_actions(kind: type[AgentDefinition]) -> str:
    return " or ".join(_ACTIONS[actions] for actions in kind.action_kinds)


def check_spec(kind: type[AgentDefinition], spec: EnvironmentSpec) -> None:
    """Raises UsageError, naming the agents that would do, unless `kind` can take `spec`."""
    paths = {f"{_ALGORITHMS}.{path}": name for name, path in BUILT_IN.items()}
    name = paths.get(f"{kind.__module__}:{kind.__name__}", kind.__name__)
    given = action_kind(spec.actions)
    if given not in kind.action_kinds:
        able = [other for other in BUILT_IN if given in load_definition(other).action_kinds]
        raise UsageError(
            f"{name} needs {describe_actions(kind)}, but this environment has {_ACTIONS[given]}. "
            f"Agents that can take it: {', '.join(able)}."
        )
    if not kind.nested_rewards and any(
        is_nest(outcome) or outcome.shape for outcome in (spec.rewards, spec.discounts)
    ):
        able = [other for other in BUILT_IN if load_definition(other).nested_rewards]
        raise UsageError(
            f"{name} needs one number for the reward and one for the discount, but this "
            f"environment gives {spec.rewards} and {spec.discounts}. "
            f"Agents that can take it: {', '.join(able)}."
        )
