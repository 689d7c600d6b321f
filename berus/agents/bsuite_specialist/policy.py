"""The policy of bsuite_specialist, which gives `act` an exploration bonus for each action.

The bonus has two terms. Visit counts over all episodes favour actions that lead to what has seldom
been tried. A penalty counts against each action already taken on the same observation since the
episode's last reward, which breaks loops. Both know an observation by a hash of its bytes.
"""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dm_env
import numpy as np

from berus.agents.policy import legal_field
from berus.agents.traced_policy import Trace, TracedPolicy
from berus.types import NestedArray

from .visit_counts import TERMINAL, VisitCounts

__all__ = ["CountBonusPolicy", "CountBonusSettings"]

_MAX_RECENT = 4096
"""The repeat penalty starts afresh after this many distinct observations without a reward."""
_BONUS_DECAY = 0.995
"""The weight of the count bonus is multiplied by this at each repeated action. Where two states
give the same observation, the counts can lead in a loop towards a state that is out of reach."""


class CountBonusSettings(NamedTuple):
    """The number of actions, and the options of `BsuiteSpecialistConfig` that the bonus needs."""

    num_actions: int
    map_capacity: int
    bonus_weight: float
    repeat_penalty: float


@dataclasses.dataclass
class _Episode:
    """What is kept of one environment's episode."""

    key: int | None = None
    """The hash of the present observation, once something has needed it."""
    recent: dict[int, Any] = dataclasses.field(default_factory=dict)
    """By hash, how often each action was taken on an observation since the last reward."""
    rewarded: bool = False
    """Whether the last step had a reward."""
    has_bonus: bool = False
    """Whether the state holds a bonus, which must be cleared when there is none."""


class CountBonusPolicy(TracedPolicy):
    """Sets the field "bonus", [B, A], of the state of `act` before each step.

    Attributes:
        counts: The visit counts, which all its environments share.
        bonus_weight: Their present weight.
    """

    def __init__(
        self, act: Trace, start: Trace, settings: CountBonusSettings, rng: np.random.Generator
    ) -> None:
        super().__init__(act, start, rng)
        self.settings = settings
        self.counts = VisitCounts(settings.num_actions, settings.map_capacity)
        self.bonus_weight = settings.bonus_weight
        self._episodes: dict[int, _Episode] = {}

    def reset(self, index: int) -> None:
        super().reset(index)
        self._episodes[index] = _Episode()

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        for index, episode in self._episodes.items():
            if observations[index] is not None:
                bonus = self.bonus(index, observations[index])
                if bonus is not None or episode.has_bonus:
                    self.set_state(index, "bonus", 0 if bonus is None else bonus)
                episode.has_bonus = bonus is not None
        return super().act(observations, steps)

    def bonus(self, index: int, observation: NestedArray) -> Any:
        """The bonus of each action in that environment, [A], or None in place of all zeros."""
        episode, counts, bonus = self._episodes[index], self.counts, None
        if counts.overflowed and episode.rewarded:
            return None
        if episode.key is None:
            episode.key = self.hash_observation(observation)
        if not counts.overflowed:
            state = counts.state(episode.key, legal_field(observation))
            bonus = self.bonus_weight * counts.bonuses(state)
        if (repeats := episode.recent.get(episode.key)) is not None:
            bonus = (0 if bonus is None else bonus) - self.settings.repeat_penalty * repeats
        return bonus

    def observe(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        super().observe(index, action, next_timestep)
        episode, counts = self._episodes[index], self.counts
        key, episode.key = episode.key, None
        episode.rewarded = bool(next_timestep.reward)

        if episode.rewarded or len(episode.recent) == _MAX_RECENT:
            episode.recent.clear()
        elif key is not None:
            repeats = episode.recent.setdefault(key, np.zeros(self.settings.num_actions))
            if repeats[action]:
                self.bonus_weight *= _BONUS_DECAY
            repeats[action] += 1

        if key is not None and not counts.overflowed:
            successor = TERMINAL
            if next_timestep.discount or not next_timestep.last():
                episode.key = self.hash_observation(next_timestep.observation)
                successor = counts.state(episode.key, legal_field(next_timestep.observation))
            counts.record(counts.state(key), int(action), successor)

    def hash_observation(self, observation: NestedArray) -> int:
        """Observations with the same hash count as one state. Override it to discretise them."""
        key = 0
        for leaf in self.stack([observation]):
            key = zlib.crc32(leaf, key)  # Python's own hash differs between processes.
        return key

    def save(self) -> dict[str, Any]:
        return {"map": self.counts.save(), "weight": self.bonus_weight}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.counts.restore(state["map"])
        self.bonus_weight = state["weight"]

    def export(self) -> dict[str, Any]:
        return super().export() | {"settings": self.settings}

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> "CountBonusPolicy":
        traces = Trace.load(saved["act"]), Trace.load(saved["start"])
        return cls(*traces, CountBonusSettings(*saved["settings"]), rng)

    def clone(self, rng: np.random.Generator) -> "CountBonusPolicy":
        return type(self)(*self.traces, self.settings, rng)
