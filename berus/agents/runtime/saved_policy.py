"""A trained policy on its own: no learner, no replay, and none of its networks' code."""

import copy
import gc
import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dm_env
import numpy as np

from berus.agents.builder import AgentBuilder
from berus.agents.policy import Policy, defined_subclasses
from berus.agents.runtime.adapter import Adapter, with_scalars
from berus.agents.runtime.built_model import BuiltPolicy
from berus.core import Actor
from berus.errors import UsageError
from berus.files import Format, PathLike
from berus.finite import first_fault, is_finite, not_finite
from berus.state_files import read_state, write_state
from berus.types import NestedArray
from berus.wrappers.state import without_gym_moments

LAST_POLICY = "policy.npz"
BEST_POLICY = "best_policy.npz"

_FORMAT = Format("berus-policy", 2)
"""Version 2 adds the kinds "custom" and "builder", and more types. Version 1 reads as it is."""
_KINDS = {
    "random": "berus.agents.random_agent:RandomPolicy",
    "linear": "berus.agents.sarsa_lambda.agent:LinearPolicy",
    "mapping": "berus.agents.bsuite_specialist.policy:CountBonusPolicy",
    "novelty": "berus.agents.agent57.policy:NoveltyPolicy",
    "search": "berus.agents.mcts.policy:SearchPolicy",
    "ucb": "berus.agents.ucb:UCBPolicy",
    "traced": "berus.agents.traced_policy:TracedPolicy",
}
"""A file names a built-in class by its kind, so that the class can move. Any other is "custom"."""

PolicyClass = type[Policy] | type[AgentBuilder]
"""What a policy file may name."""


class PolicyActor(Actor):
    """Acts without learning. Calling it is the same as `select_action`."""

    def __init__(self, policy: Policy, steps: int, adapter: Adapter | None = None) -> None:
        self._policy, self.adapter = policy, adapter or Adapter(paths=())
        self.steps = steps
        """The environment steps that it was trained for."""
        self._taken = 0
        policy.reset(0)

    def select_action(self, observation: NestedArray) -> NestedArray:
        self._taken += 1
        if not is_finite(observation) and (fault := first_fault("observation", observation)):
            raise not_finite(fault, f"before step {self._taken:,} of an episode")
        self.adapter.check(observation)
        [action] = self._policy.act((self.adapter.observation(observation),), self.steps)
        return self.adapter.outer_action(action)

    __call__ = select_action

    def attach_environments(self, environments: Sequence[dm_env.Environment]) -> None:
        """Shows it the environment, for a policy that plans in copies. The loops call this."""
        self._policy.attach(self.adapter.environments(environments))

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        self._taken = 0
        self._policy.reset(0)

    def observe(self, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        if type(next_timestep.reward) is np.ndarray:
            next_timestep = with_scalars(next_timestep)
        timestep = self.adapter.timestep(next_timestep)
        self._policy.observe(0, self.adapter.inner_action(action), timestep)

    def update(self, wait: bool = False) -> None:
        pass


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
        saved = read_state(file, _FORMAT)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if "wrappers" in saved and "readings" not in saved:
        saved["wrappers"] = without_gym_moments(saved["wrappers"])
    return saved


def export_policy(policy: Policy) -> dict[str, Any]:
    """A copy of the policy as a state to store, with the name of the class that loads it."""
    state = copy.deepcopy(policy.export())
    for kind, name in _KINDS.items():
        if name == policy.qualified_name:
            return {"kind": kind, **state}
    kind = "builder" if isinstance(policy, BuiltPolicy) else "custom"
    return {"kind": kind, "class": policy.qualified_name, "state": state}


def actor_from(
    saved: Mapping[str, Any],
    seed: int | np.random.Generator,
    policy_class: PolicyClass | None = None,
    *,
    prefer_module: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> PolicyActor:
    """`prefer_module` decides between classes of one name from files of one name.

    `options` take the place of those that a builder's policy was saved with.
    """
    policy_class = policy_class or _import_class(_class_name(saved), prefer_module)
    state = copy.deepcopy(saved["state"]) if saved["kind"] not in _KINDS else saved
    if issubclass(policy_class, AgentBuilder):
        state, policy_class = (
            {**state, "builder": policy_class, "given": options or {}},
            BuiltPolicy,
        )
    adapter = Adapter(**saved["adapter"]) if "adapter" in saved else None
    return PolicyActor(
        policy_class.load(state, np.random.default_rng(seed)), saved["steps"], adapter
    )


def needs_user_code(saved: Mapping[str, Any]) -> bool:
    """Whether to load the run's agent first: for a builder, or a class that is not plainly here."""
    if saved["kind"] == "builder":  # A class of that name may be from another file of that name.
        return True
    return saved["kind"] == "custom" and len(_defined_classes(saved["class"])) != 1


def _class_name(saved: Mapping[str, Any]) -> str:
    return str(_KINDS.get(saved["kind"]) or saved["class"])


def _import_class(name: str, prefer_module: str | None) -> PolicyClass:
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


def _defined_classes(name: str) -> dict[str, PolicyClass]:
    """The latest of each module, since running a notebook's cell again leaves earlier ones."""

    def named() -> list[Any]:
        kinds: list[Any] = [*defined_subclasses(Policy), *defined_subclasses(AgentBuilder)]
        return [kind for kind in kinds if kind.qualified_name == name]

    if len(named()) > 1:
        gc.collect()  # Unpickling a notebook's class leaves an empty one of that name behind.
    return {kind.__module__: kind for kind in named()}
