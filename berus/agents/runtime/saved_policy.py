"""A trained policy on its own: no learner, no replay, and none of its networks' code."""

import copy
import importlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import dm_env
import numpy as np

from berus.agents.policy import Policy
from berus.core import Actor
from berus.errors import UsageError
from berus.files import Format, PathLike
from berus.finite import first_fault, is_finite, not_finite
from berus.machine import silence_tensorflow
from berus.state_files import read_state, write_state
from berus.types import NestedArray

LAST_POLICY = "policy.npz"
BEST_POLICY = "best_policy.npz"

_FORMAT = Format("berus-policy", 2)
"""Version 2 adds the kind "custom", bytes and stacked arrays. Version 1 reads as it is."""
_KINDS = {
    "random": "berus.agents.random_agent:RandomPolicy",
    "linear": "berus.agents.sarsa_lambda.agent:LinearPolicy",
    "mapping": "berus.agents.generalist.policy:CountBonusPolicy",
    "novelty": "berus.agents.agent57.policy:NoveltyPolicy",
    "search": "berus.agents.mcts.policy:SearchPolicy",
    "ucb": "berus.agents.ucb:UCBPolicy",
    "traced": "berus.agents.traced_policy:TracedPolicy",
}
"""A file names a built-in class by its kind, so that the class can move. Any other is "custom"."""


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


def load_policy(
    path: PathLike, *, seed: int = 0, agent: Any = None, policy_class: type[Policy] | None = None
) -> PolicyActor:
    """Loads a policy file or, from the folder of a training run, the best policy that it kept.

    For a run with several agents, `agent` says whose policy to load.

    A `Policy` class of your own must be defined already, or its module must be importable. If it
    has been moved or renamed, pass it as `policy_class`.

    The file holds a TensorFlow graph or names a module, and both are programs: load only files that
    you trust.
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
    return actor_from(saved, seed, policy_class)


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


def export_policy(policy: Policy) -> dict[str, Any]:
    """A copy of the policy as a state to store, with the name of the class that loads it."""
    state = copy.deepcopy(policy.export())
    for kind, name in _KINDS.items():
        if name == policy.qualified_name:
            return {"kind": kind, **state}
    return {"kind": "custom", "class": policy.qualified_name, "state": state}


def actor_from(
    saved: Mapping[str, Any],
    seed: int,
    policy_class: type[Policy] | None = None,
    *,
    prefer_module: str | None = None,
) -> PolicyActor:
    """`prefer_module` decides between classes of one name from files of one name."""
    policy_class = policy_class or _import_class(_class_name(saved), prefer_module)
    state = copy.deepcopy(saved["state"]) if saved["kind"] == "custom" else saved
    return PolicyActor(policy_class.load(state, np.random.default_rng(seed)), saved["steps"])


def needs_user_code(saved: Mapping[str, Any]) -> bool:
    """Whether the policy's class is a user's, and no module or several define it here."""
    return saved["kind"] == "custom" and len(_defined_classes(saved["class"])) != 1


def _class_name(saved: Mapping[str, Any]) -> str:
    return str(saved["class"] if saved["kind"] == "custom" else _KINDS[saved["kind"]])


def _import_class(name: str, prefer_module: str | None) -> type[Policy]:
    module, _, qualname = name.partition(":")
    if not _defined_classes(name):
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
    if not (found := _defined_classes(name)):
        raise UsageError(
            f"This policy needs the class {qualname} of the module {module}. "
            "Import that module before loading the policy, or pass the class as policy_class."
        )
    return found.get(prefer_module or "") or [*found.values()][-1]


def _defined_classes(name: str) -> dict[str, type[Policy]]:
    """The latest of each module, since running a notebook's cell again leaves earlier ones."""

    def subclasses(base: type[Policy]) -> Iterator[type[Policy]]:
        for kind in base.__subclasses__():
            yield kind
            yield from subclasses(kind)

    kinds = subclasses(Policy)  # type: ignore[type-abstract]
    return {kind.__module__: kind for kind in kinds if kind.qualified_name == name}
