"""The built-in agents, and which environments they take."""

import math
import pkgutil
from typing import Any, NamedTuple

import numpy as np
import tree

from berus.agents.definition import AgentDefinition
from berus.errors import UsageError, unknown
from berus.layout import is_nest
from berus.machine import require_tensorflow
from berus.masks import choice_counts, is_choice
from berus.specs import EnvironmentSpec

_ACTIONS = {
    "discrete": "one discrete action",
    "continuous": "bounded continuous actions",
    "multi-discrete": "several discrete actions",
    "unbounded": "unbounded continuous actions",
    "nested": "nested actions",
    "other": "other actions, such as text or integers with no bounds",
}
MOST_COMBINATIONS = 1_024
"""An agent for one discrete action takes several, if they have at most this many combinations."""
_DISCRETE, _CONTINUOUS = ("discrete",), ("continuous", "unbounded")
_NUMERIC = ("discrete", "multi-discrete", "continuous", "unbounded", "nested")


class BuiltIn(NamedTuple):
    """What listings and errors say of an agent. Importing the class to ask would take seconds."""

    location: str
    """The module within `berus.agents`, and the class."""
    action_kinds: tuple[str, ...]
    summary: str
    nested_rewards: bool = False

    @property
    def path(self) -> str:
        return f"berus.agents.{self.location}"


BUILT_IN = {
    "random": BuiltIn(
        "random_agent:Random",
        tuple(AgentDefinition.action_kinds),
        "Uniformly random legal actions, or standard normal ones where the spec has no bounds.",
        nested_rewards=True,
    ),
    "generalist": BuiltIn(
        "generalist:Generalist",
        _NUMERIC,
        "Scale-free learning with a reservoir for memory, and an explorer that seeks novelty.",
    ),
    "bsuite_specialist": BuiltIn(
        "bsuite_specialist:BsuiteSpecialist",
        _DISCRETE,
        "Q(lambda) that counts exact observations, for small tasks in which those recur.",
    ),
    "dqn": BuiltIn(
        "dqn:DQN",
        _DISCRETE,
        "Q-learning with replay and a target network (Mnih et al. 2015), with bsuite's settings.",
    ),
    "boot_dqn": BuiltIn(
        "boot_dqn:BootDQN",
        _DISCRETE,
        "Bootstrapped DQN with randomised priors (Osband et al. 2018), with bsuite's settings.",
    ),
    "bayesian_dqn": BuiltIn(
        "bayesian_dqn:BayesianDQN",
        _DISCRETE,
        "Thompson sampling by Bayesian regression on the last layer (Azizzadenesheli et al. 2018).",
    ),
    "nstep_q": BuiltIn(
        "nstep_q:NStepQ",
        _DISCRETE,
        "Synchronous n-step Q-learning (Mnih et al. 2016), optionally with value iteration.",
    ),
    "empowerment": BuiltIn(
        "empowerment:Empowerment",
        _DISCRETE,
        "DQN on the reward plus the information between action and next state (Kumar 2018).",
    ),
    "sarsa_lambda": BuiltIn(
        "sarsa_lambda:SarsaLambda",
        _DISCRETE,
        "True online Sarsa(lambda) on tile-coded observations (van Seijen et al. 2016).",
    ),
    "ucb": BuiltIn(
        "ucb:UCB",
        _DISCRETE,
        "UCB1 (Auer et al. 2002), with one bandit for each environment. It ignores observations.",
    ),
    "mcts": BuiltIn(
        "mcts:MCTS",
        _DISCRETE,
        "Tree search with policy and value networks (Silver et al. 2018), in a model or simulator.",
    ),
    "r2d2": BuiltIn(
        "r2d2:R2D2",
        _DISCRETE,
        "Recurrent Q-learning from prioritised, replayed sequences (Kapturowski et al. 2019).",
    ),
    "agent57": BuiltIn(
        "agent57:Agent57",
        _DISCRETE,
        "r2d2 with episodic and lifelong curiosity, and a bandit over policies (Badia et al. "
        "2020).",
    ),
    "ddpg": BuiltIn(
        "ddpg:DDPG",
        _CONTINUOUS,
        "Deep deterministic policy gradient (Lillicrap et al. 2016), with n-step returns.",
    ),
    "td3": BuiltIn(
        "td3:TD3",
        _CONTINUOUS,
        "ddpg with twin critics, smoothed targets and a delayed policy (Fujimoto et al. 2018).",
    ),
    "d4pg": BuiltIn(
        "d4pg:D4PG",
        _CONTINUOUS,
        "ddpg with a categorical critic, for one actor or many (Barth-Maron et al. 2018).",
    ),
    "mpo": BuiltIn(
        "mpo:MPO",
        _CONTINUOUS,
        "Fits a policy to actions weighted by their values, within a KL (Abdolmaleki et al. 2018).",
    ),
    "sac": BuiltIn(
        "sac:SAC",
        _CONTINUOUS,
        "Soft actor-critic, with twin critics and a tuned temperature (Haarnoja et al. 2018).",
    ),
    "bc": BuiltIn(
        "bc:BC",
        _NUMERIC,
        "Behaviour cloning: it learns to predict the actions of a dataset (Pomerleau 1988).",
    ),
    "iql": BuiltIn(
        "iql:IQL",
        _NUMERIC,
        "Offline learning that values only the actions in the data (Kostrikov et al. 2022).",
    ),
    "pwil": BuiltIn(
        "pwil:PWIL",
        _CONTINUOUS,
        "sac that imitates recorded episodes, and never sees a reward (Dadashi et al. 2021).",
    ),
    "pwil_ddpg": BuiltIn("pwil:PWILOnDDPG", _CONTINUOUS, "pwil with ddpg in the place of sac."),
    "a2c": BuiltIn(
        "a2c:A2C",
        _NUMERIC,
        "Advantage actor-critic (Mnih et al. 2016), synchronous over one environment or many.",
    ),
    "actor_critic_rnn": BuiltIn(
        "actor_critic_rnn:ActorCriticRNN",
        _NUMERIC,
        "Advantage actor-critic with an LSTM, and the settings of bsuite's baseline.",
    ),
    "a3c": BuiltIn(
        "a3c:A3C",
        _NUMERIC,
        "Actor-critic workers that send gradients, and wait for no other (Mnih et al. 2016).",
    ),
    "impala": BuiltIn(
        "impala:IMPALA",
        _NUMERIC,
        "Recurrent actors queue their sequences for a V-trace learner (Espeholt et al. 2018).",
    ),
    "ppo": BuiltIn(
        "ppo:PPO",
        _NUMERIC,
        "Several passes over each rollout with a clipped objective (Schulman et al. 2017).",
    ),
    "icm": BuiltIn(
        "icm:ICM",
        _NUMERIC,
        "PPO that seeks outcomes that its forward model gets wrong (Pathak et al. 2017).",
    ),
    "rnd": BuiltIn(
        "rnd:RND",
        _NUMERIC,
        "PPO that seeks observations that it has seldom seen (Burda et al. 2019).",
    ),
    "unreal": BuiltIn(
        "unreal:UNREAL",
        _NUMERIC,
        "a2c with pixel control, reward prediction and value replay (Jaderberg et al. 2017).",
    ),
    "randal": BuiltIn("randal:RANDAL", _NUMERIC, "rnd with UNREAL's three tasks (Hare 2019)."),
    "imagination": BuiltIn(
        "imagination:Imagination",
        _NUMERIC,
        "rnd with one more update after each real one, on rollouts that a learned model imagines.",
    ),
}


def load_definition(name: str) -> type[AgentDefinition]:
    if name not in BUILT_IN:
        raise unknown("agent", name, BUILT_IN)
    try:
        return pkgutil.resolve_name(BUILT_IN[name].path)  # type: ignore[no-any-return]
    except ModuleNotFoundError:
        require_tensorflow(name)
        raise


def action_kind(spec: Any) -> str:
    if is_nest(spec):
        kinds = set(map(action_kind, tree.flatten(spec)))
        return "nested" if kinds and "other" not in kinds else "other"
    if hasattr(spec, "num_values"):
        return "discrete"
    if spec.dtype.kind != "f":
        return "multi-discrete" if is_choice(spec) else "other"
    bounds = getattr(spec, "minimum", np.inf), getattr(spec, "maximum", np.inf)
    return "continuous" if all(np.isfinite(bound).all() for bound in bounds) else "unbounded"


def combinations(spec: Any) -> int | None:
    """The number of different actions, or None if they are not all discrete."""
    leaves = tree.flatten(spec)
    return math.prod(choice_counts(spec)) if leaves and all(map(is_choice, leaves)) else None


def takes_as_it_is(kind: type[AgentDefinition] | BuiltIn, spec: Any) -> bool:
    """Whether the agent works on this action spec itself."""
    given = action_kind(spec)
    return given in kind.action_kinds or (
        given in ("unbounded", "nested") and "other" in kind.action_kinds
    )


def _takes(kind: type[AgentDefinition] | BuiltIn, spec: Any) -> bool:
    is_few = (combinations(spec) or math.inf) <= MOST_COMBINATIONS
    return takes_as_it_is(kind, spec) or (is_few and "discrete" in kind.action_kinds)


def describe_actions(kind: type[AgentDefinition] | BuiltIn) -> str:
    kinds = [*kind.action_kinds]
    if "other" in kinds and len(kinds) > 3:
        return "any actions"
    if "continuous" in kinds and "unbounded" in kinds:
        kinds = [
            "continuous actions" if k == "continuous" else k for k in kinds if k != "unbounded"
        ]
    return " or ".join(_ACTIONS.get(actions, actions) for actions in kinds)


def check_spec(kind: type[AgentDefinition], spec: EnvironmentSpec) -> None:
    """Raises UsageError, naming the agents that would do, unless `kind` can take `spec`."""
    paths = {entry.path: name for name, entry in BUILT_IN.items()}
    name = paths.get(f"{kind.__module__.removesuffix('.agent')}:{kind.__name__}", kind.__name__)
    _check(name, kind, spec)


def check_built_in(name: str, spec: EnvironmentSpec) -> None:
    """`check_spec` for a built-in agent, without importing it."""
    _check(name, BUILT_IN[name], spec)


def _check(name: str, kind: type[AgentDefinition] | BuiltIn, spec: EnvironmentSpec) -> None:
    if not _takes(kind, spec.actions):
        given = _ACTIONS[action_kind(spec.actions)]
        if "discrete" in kind.action_kinds and combinations(spec.actions):
            given += f", with over {MOST_COMBINATIONS:,} combinations"
        able = [other for other, entry in BUILT_IN.items() if _takes(entry, spec.actions)]
        raise UsageError(
            f"{name} needs {describe_actions(kind)}, but this environment has {given}. "
            f"Agents that can take it: {', '.join(able)}."
        )
    if not kind.nested_rewards and any(
        is_nest(outcome) or outcome.shape not in ((), (1,))
        for outcome in (spec.rewards, spec.discounts)
    ):
        able = [other for other, entry in BUILT_IN.items() if entry.nested_rewards]
        raise UsageError(
            f"{name} needs one number for the reward and one for the discount, but this "
            f"environment gives {spec.rewards} and {spec.discounts}. "
            f"Agents that can take it: {', '.join(able)}."
        )
