"""The policy of agent57, which picks an arm for each episode and computes intrinsic rewards."""

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import dm_env
import numpy as np

from berus.agents.traced_policy import Trace, TracedPolicy
from berus.types import NestedArray

from .bandit import SlidingWindowUCB
from .novelty import EpisodicMemory, Novelty, NoveltySettings

__all__ = ["NoveltyPolicy"]


@dataclasses.dataclass
class _Episode:
    """What is kept of one environment's episode."""

    arm: int
    memory: EpisodicMemory | None = None
    """None until the first observation."""
    extrinsic_return: float = 0.0
    intrinsic_reward: float = 0.0
    """That of the latest step."""


class NoveltyPolicy(TracedPolicy):
    """Sets the state's "arm" at each episode's start, and its "bonus" after each step.

    The bonus is the step's intrinsic reward, which is also stored with the step, as "earned".

    Args:
        act: As for `TracedPolicy`.
        start: As for `TracedPolicy`.
        embed: Maps a batch of one observation to its embedding and its distillation error.
        bandit: Picks the arms.
        novelty: Computes the intrinsic reward.
        rng: The source of all its randomness.
        evaluation: Whether to play the bandit's best arm, and leave the bandit unchanged.
    """

    def __init__(
        self,
        act: Trace,
        start: Trace,
        embed: Trace,
        bandit: SlidingWindowUCB,
        novelty: Novelty,
        rng: np.random.Generator,
        *,
        evaluation: bool,
    ) -> None:
        super().__init__(act, start, rng)
        self.bandit, self.novelty, self.evaluation = bandit, novelty, evaluation
        self._embed = self.bind(embed)
        self._episodes: dict[int, _Episode] = {}

    def reset(self, index: int) -> None:
        super().reset(index)
        arm = self.bandit.best() if self.evaluation else self.bandit.choose(self.rng)
        self._episodes[index] = _Episode(arm)
        self.set_state(index, "arm", arm)

    def act(self, observations: Sequence[NestedArray], steps: int) -> Sequence[NestedArray]:
        actions = super().act(observations, steps)
        for index, episode in self._episodes.items():
            if episode.memory is None and observations[index] is not None:
                embedding, _ = self.embed(observations[index])
                episode.memory = EpisodicMemory(self.novelty.settings.episodic_capacity, embedding)
        return actions

    def observe(self, index: int, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        super().observe(index, action, next_timestep)
        episode = self._episodes[index]
        assert episode.memory is not None
        episode.intrinsic_reward = self.intrinsic_reward(episode.memory, next_timestep.observation)
        self.set_state(index, "bonus", episode.intrinsic_reward)
        episode.extrinsic_return += float(next_timestep.reward)
        if next_timestep.last() and not self.evaluation:
            self.bandit.history.append((episode.arm, episode.extrinsic_return))

    def intrinsic_reward(self, memory: EpisodicMemory, observation: NestedArray) -> float:
        """The reward for reaching `observation`, which is then added to the episode's `memory`."""
        embedding, error = self.embed(observation)
        return self.novelty.episodic(memory, embedding) * self.novelty.lifelong(error)

    def embed(self, observation: NestedArray) -> tuple[Any, float]:
        """The embedding of one observation, and its distillation error."""
        embedding, error = self._embed(self.stack([observation]))
        if not math.isfinite(total := error.item() + embedding.sum()):
            raise FloatingPointError(f"The novelty of an observation became {total}.")
        return embedding[0], error.item()

    def extras(self, index: int) -> NestedArray:
        return super().extras(index) | {"earned": self._episodes[index].intrinsic_reward}

    def save(self) -> dict[str, Any]:
        return {"history": list(self.bandit.history), "novelty": self.novelty.save()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.bandit.history.clear()
        self.bandit.history.extend(state["history"])
        self.novelty.restore(state["novelty"])

    def export(self) -> dict[str, Any]:
        return super().export() | {
            "measure": self._embed.trace.export(),
            "bandit": self.bandit.settings,
            "novelty": self.novelty.settings,
            "state": self.save(),
        }

    @classmethod
    def load(cls, saved: Mapping[str, Any], rng: np.random.Generator) -> "NoveltyPolicy":
        act, start, embed = (Trace.load(saved[name]) for name in ("act", "start", "measure"))
        bandit = SlidingWindowUCB(*saved["bandit"])
        novelty = Novelty(NoveltySettings(*saved["novelty"]))
        policy = cls(act, start, embed, bandit, novelty, rng, evaluation=True)
        policy.restore(saved["state"])
        return policy

    def clone(self, rng: np.random.Generator) -> "NoveltyPolicy":
        bandit, novelty = copy.deepcopy((self.bandit, self.novelty))
        traces = *self.traces, self._embed.trace
        return type(self)(*traces, bandit, novelty, rng, evaluation=self.evaluation)
