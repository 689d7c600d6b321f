"""The recorded episodes of a training run: its dataset, or its demonstrations."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dm_env

from berus import datasets
from berus.agents.runtime.recorded import DEFAULT_SHARE
from berus.datasets import Dataset, DatasetLike
from berus.datasets.storage import name_of
from berus.errors import UsageError
from berus.experiments.agents import AgentSource
from berus.run_record import RunRecord
from berus.specs import EnvironmentSpec
from berus.types import NestedArray, NestedSpec
from berus.wrappers.adaptive import Adaptive
from berus.wrappers.base import layers
from berus.wrappers.saved_normalizers import normalizers_of
from berus.wrappers.state import restore_into, saveable_wrappers

_KINDS = ("dataset", "demonstrations")
_OBJECT = "<Dataset "
"""In a record, a dataset that was given as an object is named by this and its hash."""


class Recordings(NamedTuple):
    """The keywords for `make_agent`. At most one of the first two is there."""

    dataset: Dataset | None = None
    demonstrations: Dataset | None = None
    demonstration_share: float | None = None

    def keywords(self) -> dict[str, Any]:
        return {name: x for name, x in self._asdict().items() if x is not None}

    def preparation(self) -> Callable[[dm_env.Environment], None]:
        """What makes an environment's normalisers agree with the data. It is cheap to send."""
        data = self.dataset or self.demonstrations
        assert data is not None
        prepare = _refuse_normalizers if self.dataset is None else _restore_normalizers
        return functools.partial(prepare, data.name, data.normalizers)


@dataclasses.dataclass
class RecordingSource:
    """What the user named, with the stored run's names for what they left out. It loads once."""

    dataset: DatasetLike | None = None
    demonstrations: DatasetLike | None = None
    _loaded: dict[str, Dataset] = dataclasses.field(default_factory=dict)

    def settings(self, stored: RunRecord | None, share: float | None) -> dict[str, Any]:
        """The fields of the run's record."""
        settings: dict[str, Any] = {}
        for kind in _KINDS:
            if (source := getattr(self, kind)) is not None:
                is_object = isinstance(source, Dataset)
                settings[kind] = f"{_OBJECT}{source.digest}>" if is_object else name_of(source)
            if name := settings.setdefault(kind, None) or (stored and getattr(stored, kind)):
                settings[f"{kind}_digest"] = self._load(kind, name).digest
        if "demonstrations_digest" not in settings and share is not None:
            raise UsageError("--demonstration-share needs --demonstrations.")
        if "demonstrations_digest" in settings and not (stored and stored.demonstration_share):
            settings["demonstration_share"] = DEFAULT_SHARE if share is None else share
        return settings

    def recordings(self, record: RunRecord, spec: EnvironmentSpec) -> Recordings:
        """Those of a planned run, checked against the agent's spec."""
        names = {kind: getattr(record, kind) for kind in _KINDS}
        found = [
            name and datasets.load(self._load(kind, name), spec) for kind, name in names.items()
        ]
        return Recordings(found[0], found[1], record.demonstration_share)

    def _load(self, kind: str, name: str) -> Dataset:
        if isinstance(given := getattr(self, kind), Dataset):
            return given
        if name.startswith(_OBJECT):
            raise UsageError(f"{kind} was a Python object, which is not stored. Pass it again")
        if name not in self._loaded:
            self._loaded[name] = datasets.load(name)
        return self._loaded[name]


def check_recordings(record: RunRecord, agent: AgentSource, *, has_team: bool) -> None:
    """Refuses a run that needs recordings and has none, or has some and cannot use them."""
    kind, flag = agent.definition(), "--dataset" if record.dataset else "--demonstrations"
    if not record.dataset:
        agent.check_learns_online()
    if not (record.dataset or record.demonstrations):
        return
    problems = {
        "cannot be combined with --demonstrations": record.dataset and record.demonstrations,
        "needs a built-in agent, an AgentDefinition or an AgentBuilder": kind is None,
        "is for environments with one agent": has_team,
        "cannot be combined with --actors": record.actors,
    }
    for problem in filter(problems.get, problems):
        raise UsageError(f"{flag} {problem}.")


class SpecsOnly(dm_env.Environment):
    """Stands for the environment of an offline run that has only its specs."""

    def __init__(self, spec: EnvironmentSpec, seed: int) -> None:
        self._spec = spec

    def reset(self) -> dm_env.TimeStep:
        raise UsageError("This run has specs and no environment. Name one to play in.")

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        return self.reset()

    def observation_spec(self) -> NestedSpec:
        return self._spec.observations

    def action_spec(self) -> NestedSpec:
        return self._spec.actions

    def reward_spec(self) -> NestedSpec:
        return self._spec.rewards

    def discount_spec(self) -> NestedSpec:
        return self._spec.discounts


def _refuse_normalizers(name: str, states: Sequence[Any], environment: dm_env.Environment) -> None:
    if states or any(isinstance(x, Adaptive) for x in saveable_wrappers(environment)):
        raise UsageError(
            f"A normaliser changes as the run goes on, and {name} would not change with it. Record "
            "and train without one."
        )


def _restore_normalizers(name: str, states: Sequence[Any], environment: dm_env.Environment) -> None:
    if states and isinstance([*layers(environment)][-1], SpecsOnly):
        raise UsageError(f"{name} is normalised, so the run needs its environment, and not a spec.")
    if len(present := normalizers_of(environment)) != len(states):
        raise UsageError(
            f"The observations of {name} have passed through {len(states)} normalisers, and those "
            f"of the environment pass through {len(present)}. Wrap it as it was for the recording."
        )
    restore_into(present, states, evaluation=False)
