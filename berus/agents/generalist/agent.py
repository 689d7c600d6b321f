"""One agent for tasks of unknown units, encoding, noise, and need of memory or exploration.

It follows no single paper. It has an exploiter, which seeks the task's rewards, and an explorer,
which seeks novelty. Each episode is played by one of the two. Inputs are whitened and targets are
normalised by PopArt, so no option is in the task's units.

Where there are few enough actions to value each, both are learned by `QLearner`. For any other
actions they are learned by `ActorCritic`.
"""

import math
from typing import Any

import tree

from berus.agents.definition import AgentDefinition
from berus.agents.policy import choice_counts, is_choice
from berus.types import NestedSpec

from .actor_critic import ActorCritic
from .base import BaseLearner
from .config import GeneralistConfig
from .q_learner import QLearner

__all__ = ["Generalist"]

_MOST_COMBINATIONS = 32
"""Several discrete actions count as one choice, if they have at most this many combinations."""


class Generalist(AgentDefinition):
    """Scale-free learning with a reservoir for memory, and an explorer that seeks novelty."""

    Config = GeneralistConfig
    action_kinds = ("discrete", "multi-discrete", "continuous", "unbounded", "nested")
    obeys_masks = True

    def __new__(cls, spec: Any = None, config: Any = None) -> "Generalist":
        """Constructing it by hand picks a learner too."""
        is_bare = spec is not None and not issubclass(cls, BaseLearner)
        return super().__new__(cls.for_actions(spec.actions) if is_bare else cls)  # type: ignore[return-value]

    @classmethod
    def for_actions(cls, spec: NestedSpec) -> type[AgentDefinition]:
        """This class on top of one of the learners, so a subclass can override their methods."""
        counts = choice_counts(spec)
        is_few = len(counts) == 1 or math.prod(counts) <= _MOST_COMBINATIONS
        learner = QLearner if is_few and all(map(is_choice, tree.flatten(spec))) else ActorCritic
        members = {"action_kinds": learner.action_kinds, "__module__": cls.__module__}
        return type(cls.__name__, (cls, learner), members)
