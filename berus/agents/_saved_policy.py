"""A trained policy on its own: no learner, no replay, and none of its network's code."""

import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dm_env
import numpy as np

from berus._errors import UsageError
from berus._files import Format, PathLike
from berus._finite import first_fault, is_finite, not_finite
from berus._runtime import silence_tensorflow
from berus._state import read_state, write_state
from berus.agents._policy import Policy
from berus.core import Actor
from berus.types import NestedArray

LAST_POLICY = "policy.npz"
BEST_POLICY = "best_policy.npz"

_FORMAT = Format("berus-policy", 1)
_KINDS = {
    "random": "berus.agents._algorithms.uniform:RandomPolicy",
    "linear": "berus.agents._algorithms.sarsa_lambda:LinearPolicy",
    "mapping": "berus.agents._mapping_policy:MappingPolicy",
    "novelty": "berus.agents._novelty_policy:NoveltyPolicy",
    "search": "berus.agents._search_policy:SearchPolicy",
    "ucb": "berus.agents._algorithms.ucb:UCBPolicy",
    "traced": "berus.agents._traced_policy:TracedPolicy",
}
"""The class whose `load` reads each kind of saved policy."""


class PolicyActor(Actor):
    """Acts without learning. Calling it is the same as `select_action`."""

    def __init__(self, policy: Policy, steps: int) -> None:
        self._policy = policy
        self.steps = steps
        """The environment steps that it was trained for."""
        self._taken = 0
        policy.reset(0)

    def select_action(self, observation: NestedArray) -> NestedArray:
        self._taken += 1
        if not is_finite(observation) and (fault := first_fault("observation", observation)):
            raise not_finite(fault, f"before step {self._taken:,} of an episode")
        return self._policy.act((observation,), self.steps)[0]

    __call__ = select_action

    def attach_environments(self, environments: Sequence[dm_env.Environment]) -> None:
        """Shows it the environment, for a policy that plans in copies. The loops call this."""
        self._policy.attach(environments)

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        self._taken = 0
        self._policy.reset(0)

    def observe(self, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        self._policy.observe(0, action, next_timestep)

    def update(self, wait: bool = False) -> None:
        pass


def load_policy(path: PathLike, *, seed: int = 0, agent: Any = None) -> PolicyActor:
    """Loads a policy file or, from the folder of a training run, the best policy that it kept.

    For a run with several agents, `agent` says whose policy to load.

    The file holds a TensorFlow graph, which is a program: load only files that you trust.
    """
    silence_tensorflow()
    file = find_policy(path)
    saved = read_policy(file)
    if saved["kind"] == "team":
        members = members_of(saved)
        if agent not in members:
            raise UsageError(f"{file} has several policies. Give agent=, one of {list(members)}.")
        saved = members[agent]["policy"]
    if saved is None or saved["kind"] == "actor":
        raise UsageError(
            f"{file} holds the state of an actor from a factory, which runs only with that "
            "factory's code. Use berus.evaluate."
        )
    return actor_from(saved, seed)


def members_of(team: Mapping[str, Any]) -> dict[Any, dict[str, Any]]:
    """For each agent, the "source" that played it, and its "policy" if that could be saved."""
    members: dict[Any, dict[str, Any]] = {}
    for member in team["members"]:
        policy = member["policy"] and {**member["policy"], "steps": team["steps"]}
        members |= {agent: {**member, "policy": policy} for agent in member["agents"]}
    return members


def find_policy(path: PathLike, *, last: bool = False) -> Path:
    place = Path(path).expanduser()
    names = [LAST_POLICY] if last else [BEST_POLICY, LAST_POLICY]
    for file in [place / name for name in names] if place.is_dir() else [place]:
        if file.exists():
            return file
    raise UsageError(f"There is no saved policy at {place}. `berus train` writes one.")


def write_policy(path: PathLike, saved: Mapping[str, Any]) -> None:
    file = Path(path).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    write_state(file, _FORMAT, saved)


def read_policy(file: Path) -> Any:
    try:
        return read_state(file, _FORMAT)
    except ValueError as error:
        raise UsageError(str(error)) from None


def actor_from(saved: Mapping[str, Any], seed: int) -> PolicyActor:
    kind = pkgutil.resolve_name(_KINDS[saved["kind"]])
    return PolicyActor(kind.load(saved, np.random.default_rng(seed)), saved["steps"])
