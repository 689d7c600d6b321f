"""A traced policy that is told, before each step, which actions it has seldom or just tried."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dm_env
import numpy as np

from berus.agents.runtime.trace import Trace
from berus.agents.traced_policy import TracedPolicy
from berus.multi_agent import legal_field
from berus.types import NestedArray

from .visit_map import END, VisitMap

_LONGEST_TRAIL = 4096
_FADING = 0.995
"""Where two places look alike, a map can promise what is out of reach. So each step that goes in
a circle leaves this share of the map's weight."""


class MappingSettings(NamedTuple):
    num_actions: int
    map_capacity: int
    bonus_weight: float
    repeat_penalty: float


class _Walker:
    """One environment's episode."""

    def __init__(self) -> None:
        self.key: int | None = None
        """The hash of the present observation, if anything needs it."""
        self.trail: dict[int, Any] = {}
        """How often each action was taken on each observation, since the last reward."""
        self.rewarded = self.steered = False


class MappingPolicy(TracedPolicy):
    """The state of `act` must be a dict with a "bonus", [B, A]. All environments share the map."""

    def __init__(
        self, act: Trace, start: Trace, settings: MappingSettings, rng: np.random.Generator
    ) -> None:
        super().__init__(act, start, rng)
        self._settings, self._weight = settings, settings.bonus_weight
        self._visits = VisitMap(settings.num_actions, settings.map_capacity)
        self._walkers: dict[int, _Walker] = {}

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> "MappingPolicy":
        traces = Trace.load(saved["act"]), Trace.load(saved["start"])
        return cls(*traces, MappingSettings(*saved["settings"]), rng)

    def clone(self, rng: np.random.Generator) -> "MappingPolicy":
        return MappingPolicy(*self._traces, self._settings, rng)

    def export(self) -> dict[str, Any]:
        return super().export() | {"settings": self._settings}

    def save(self) -> dict[str, Any]:
        return {"map": self._visits.save(), "weight": self._weight}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._visits.restore(state["map"])
        self._weight = state["weight"]

    def reset(self, index: int) -> None:
        super().reset(index)
        self._walkers[index] = _Walker()

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        for index, walker in self._walkers.items():
            if observations[index] is not None:
                bonus = self._bonus(walker, observations[index])
                if bonus is not None or walker.steered:
                    self._set_state(index, "bonus", 0 if bonus is None else bonus)
                walker.steered = bonus is not None
        return super().act(observations, steps)

    def observe(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        super().observe(index, action, next_timestep)
        walker, visits = self._walkers[index], self._visits
        key, walker.key, walker.rewarded = walker.key, None, bool(next_timestep.reward)
        if walker.rewarded or len(walker.trail) == _LONGEST_TRAIL:
            walker.trail.clear()
        elif key is not None:
            taken = walker.trail.setdefault(key, np.zeros(self._settings.num_actions))
            self._weight *= _FADING if taken[action] else 1
            taken[action] += 1
        if key is not None and not visits.closed:
            successor = END
            if next_timestep.discount or not next_timestep.last():
                walker.key = self._hash(next_timestep.observation)
                successor = visits.cell(walker.key, legal_field(next_timestep.observation))
            visits.record(visits.cell(key), int(action), successor)

    def _bonus(self, walker: _Walker, observation: NestedArray) -> Any:
        """[A], or None where it would be all zeros."""
        visits, bonus = self._visits, None
        if visits.closed and walker.rewarded:
            return None
        if walker.key is None:
            walker.key = self._hash(observation)
        if not visits.closed:
            bonus = self._weight * visits.bonuses(visits.cell(walker.key, legal_field(observation)))
        if (taken := walker.trail.get(walker.key)) is not None:
            bonus = (0 if bonus is None else bonus) - self._settings.repeat_penalty * taken
        return bonus

    def _hash(self, observation: NestedArray) -> int:
        key = 0
        for leaf in self._batch([observation]):
            key = zlib.crc32(leaf, key)  # Python's own hash differs between processes.
        return key
