"""A traced policy that is told its arm at each episode's start, and its bonus after each step."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import dm_env
import numpy as np

from berus.agents.runtime.trace import Trace
from berus.agents.traced_policy import TracedPolicy
from berus.types import NestedArray

from .novelty import ArmBandit, EpisodicMemory, Novelty, NoveltySettings


class _Episode:
    def __init__(self, arm: int) -> None:
        self.arm = arm
        self.memory: EpisodicMemory | None = None
        self.total = self.bonus = 0.0


class NoveltyPolicy(TracedPolicy):
    def __init__(
        self,
        act: Trace,
        start: Trace,
        measure: Trace,
        bandit: ArmBandit,
        novelty: Novelty,
        rng: np.random.Generator,
        *,
        evaluation: bool,
    ) -> None:
        """`measure` maps a batch of one observation to its embedding and its lifelong error."""
        super().__init__(act, start, rng)
        self._measure = self._inference(measure)
        self._bandit, self._novelty, self._evaluation = bandit, novelty, evaluation
        self._episodes: dict[int, _Episode] = {}

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> "NoveltyPolicy":
        act, start, measure = (Trace.load(saved[name]) for name in ("act", "start", "measure"))
        parts = ArmBandit(*saved["bandit"]), Novelty(NoveltySettings(*saved["novelty"]))
        policy = cls(act, start, measure, *parts, rng, evaluation=True)
        policy.restore(saved["state"])
        return policy

    def clone(self, rng: np.random.Generator) -> "NoveltyPolicy":
        parts = copy.deepcopy((self._bandit, self._novelty))
        traces = *self._traces, self._measure.trace
        return NoveltyPolicy(*traces, *parts, rng, evaluation=self._evaluation)

    def export(self) -> dict[str, Any]:
        return super().export() | {
            "measure": self._measure.trace.export(),
            "bandit": self._bandit.settings,
            "novelty": self._novelty.settings,
            "state": self.save(),
        }

    def save(self) -> dict[str, Any]:
        return {"history": list(self._bandit.history), "novelty": self._novelty.save()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._bandit.history.clear()
        self._bandit.history.extend(state["history"])
        self._novelty.restore(state["novelty"])

    def reset(self, index: int) -> None:
        super().reset(index)
        arm = self._bandit.best() if self._evaluation else self._bandit.choose(self._rng)
        self._episodes[index] = _Episode(arm)
        self._set_state(index, "arm", arm)

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        actions = super().act(observations, steps)
        for index, episode in self._episodes.items():
            if episode.memory is None and observations[index] is not None:
                capacity = self._novelty.settings.episodic_capacity
                episode.memory = EpisodicMemory(capacity, self._measured(observations[index])[0])
        return actions

    def observe(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        super().observe(index, action, next_timestep)
        episode, novelty = self._episodes[index], self._novelty
        assert episode.memory is not None
        embedding, error = self._measured(next_timestep.observation)
        episode.bonus = novelty.episodic(episode.memory, embedding) * novelty.lifelong(error)
        self._set_state(index, "bonus", episode.bonus)
        episode.total += float(next_timestep.reward)
        if next_timestep.last() and not self._evaluation:
            self._bandit.history.append((episode.arm, episode.total))

    def extras(self, index: int) -> NestedArray:
        return super().extras(index) | {"earned": self._episodes[index].bonus}

    def _measured(self, observation: NestedArray) -> tuple[Any, float]:
        embedding, error = self._measure(self._batch([observation]))
        if not math.isfinite(total := error.item() + embedding.sum()):
            raise FloatingPointError(f"The novelty of an observation became {total}.")
        return embedding[0], error.item()
