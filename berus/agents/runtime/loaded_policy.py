"""`load_policy`: a saved policy for use in a program of one's own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dm_env

from berus.agents.runtime.saved_policy import (
    PolicyActor,
    PolicyClass,
    actor_from,
    find_policy,
    members_of,
    read_policy,
)
from berus.config import checked
from berus.errors import UsageError
from berus.files import PathLike
from berus.layout import named_leaves, spec_from_json
from berus.machine import silence_tensorflow
from berus.masks import (
    LEGAL_ACTIONS,
    field_of,
    flat_mask,
    with_legal_actions,
    without_legal_actions,
)
from berus.run_record import RunRecord
from berus.types import NestedArray
from berus.wrappers.saved_normalizers import SavedNormalizers, of_one_agent


def load_policy(
    path: PathLike,
    *,
    seed: int = 0,
    agent: Any = None,
    policy_class: PolicyClass | None = None,
    config: Mapping[str, Any] | None = None,
    normalize: bool | None = None,
) -> "LoadedPolicy":
    """Loads a policy file or, from the folder of a training run, the best policy that it kept.

    The file holds a TensorFlow graph or names code of yours, and both are programs: load only files
    that you trust.

    Args:
        path: The file or the folder.
        seed: For a policy that acts at random.
        agent: For a run with several agents, whose policy to load.
        policy_class: Your `AgentBuilder` or `Policy` class, if it has been moved or renamed. By
            default it must be defined already, or its module must be importable. For a builder that
            was trained as file.py:name, the run's copy of that file is run.
        config: For an `AgentBuilder`, options to use in place of the stored ones.
        normalize: For a run behind an observation normaliser: True if the policy will get raw
            observations, and False if you apply the moments yourself. By default, the policy gives
            them to the normaliser of the environment that it acts in.
    """
    silence_tensorflow()
    file = find_policy(path)
    parts = saved_parts(file, agent, normalize)
    if parts.saved["kind"] == "builder":
        policy_class = policy_class or _builder_of_run(file, parts.saved["class"], parts.content)
    return parts.load(actor_from(parts.saved, seed, policy_class, options=config))


class SavedParts(NamedTuple):
    """What a policy file holds for one agent."""

    content: Mapping[str, Any]
    saved: Mapping[str, Any]
    """That agent's policy. Outside a team it is all the content."""
    has_separate_mask: bool
    normalizers: SavedNormalizers

    def load(self, actor: PolicyActor) -> "LoadedPolicy":
        return LoadedPolicy(actor, _paths(self.saved), self.has_separate_mask, self.normalizers)


def saved_parts(file: Path, agent: Any, normalize: bool | None) -> SavedParts:
    """Reads a policy file. The other arguments are those of `load_policy`."""
    saved = run = content = read_policy(file)
    if saved["kind"] == "team":
        members = {str(name): member for name, member in members_of(saved).items()}
        if str(agent) not in members:
            raise UsageError(
                f"{file} has several policies. Give agent= or --agent, "
                f"one of {list(members_of(saved))}."
            )
        saved, run = members[str(agent)]["policy"], {}
        if normalize:
            [name] = (name for name in members_of(content) if str(name) == str(agent))
            run = {**content, "action_mask": False}
            run["wrappers"] = [of_one_agent(state, name) for state in content["wrappers"]]
    if saved is None or saved["kind"] == "actor":
        raise UsageError(
            f"{file} holds the state of an actor from a factory, which runs only with that "
            "factory's code. Use berus.evaluate, or write the agent as a berus.agents.AgentBuilder."
        )
    normalize = checked("normalize", normalize, bool | None)
    normalizers = SavedNormalizers(run.get("wrappers", ()), run.get("normalizers"), normalize)
    return SavedParts(content, saved, run.get("action_mask", False), normalizers)


def _builder_of_run(file: Path, name: str, content: Mapping[str, Any]) -> PolicyClass | None:
    """From the run's copy of the agent's file, if the policy is in a run and that is its class."""
    record = RunRecord.read(file.parent)
    code = record and record.builder_code(file.parent, content)
    kind: Any = code and code.load()
    return kind if getattr(kind, "qualified_name", None) == name else None


class LoadedPolicy(PolicyActor):
    """Takes observations as an environment gives them, and acts as it did when it was evaluated."""

    def __init__(
        self,
        actor: PolicyActor,
        paths: Sequence[str],
        has_separate_mask: bool,
        normalizers: SavedNormalizers,
    ) -> None:
        """`paths` are those of the observation in training, as far as they are known."""
        super().__init__(actor._policy, actor.steps, actor.adapter)
        self._paths, self._normalizers = paths, normalizers
        self._takes_mask = any(LEGAL_ACTIONS in path for path in paths)
        self.splits_mask = has_separate_mask or (bool(paths) and not self._takes_mask)
        """Whether `legal_actions` was added outside any normaliser."""

    def select_action(self, observation: NestedArray, action_mask: Any = None) -> NestedArray:
        """`action_mask` is for a mask that the observation lacks, such as `info["action_mask"]`."""
        if action_mask is not None and not self._takes_mask:
            raise UsageError(
                "This policy takes no action_mask, as it had no separate one in training."
            )
        return super().select_action(self._as_in_training(observation, action_mask))

    __call__ = select_action

    def attach_environments(self, environments: Sequence[dm_env.Environment]) -> None:
        """Shows it the environment, to normalise as in training or to plan. The loops call this."""
        for environment in environments:
            self._normalizers.attach(environment)
        super().attach_environments(environments)

    def observe(self, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        observation = self._as_in_training(next_timestep.observation, None, needs_mask=False)
        super().observe(action, next_timestep._replace(observation=observation))

    def _as_in_training(self, observation: Any, mask: Any, needs_mask: bool = True) -> NestedArray:
        if isinstance(observation, Mapping):
            observation = {
                key: part
                for key, part in observation.items()
                if not isinstance(part, str) or f"observation[{key!r}]" in self._paths
            }
            if self.splits_mask and LEGAL_ACTIONS in observation:
                mask = observation[LEGAL_ACTIONS] if mask is None else mask
                observation = without_legal_actions(observation)
        observation = self._normalizers(observation)
        if not self._takes_mask or (
            mask is None and field_of(observation, LEGAL_ACTIONS) is not None
        ):
            return observation
        if mask is None and needs_mask:
            raise UsageError(
                "This policy needs the action mask. Call it as policy(observation, action_mask), "
                "or make the environment with berus.environments.load."
            )
        size = sum(self.adapter.counts)
        return with_legal_actions(observation, flat_mask(mask, size) if size else mask)


def _paths(saved: Mapping[str, Any]) -> list[str]:
    """A file from before there were adapters has the paths in one of two other places."""
    if "adapter" in saved:
        return list(saved["adapter"]["paths"])
    if "trained_on" in saved:
        return [path for path in saved["trained_on"] if path.startswith("observation")]
    if "act" not in saved:
        return []
    observation = spec_from_json(saved["act"]["input_spec"])[0]
    return [path for path, _ in named_leaves(observation, "observation")]
