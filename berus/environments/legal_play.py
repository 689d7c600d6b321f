"""Random actions that keep to an environment's masks, and what is wrong with those masks."""

from collections.abc import Iterator
from typing import Any

import dm_env
import numpy as np
import tree

from berus.environments.conformance import Problem, sample
from berus.errors import Mismatch
from berus.masks import (
    ACTION_MASK,
    by_entry,
    choice_counts,
    field_of,
    flat_mask,
    legal_field,
    make_legal,
    mask_name,
)
from berus.specs import EnvironmentSpec, has_several_agents
from berus.types import NestedArray
from berus.wrappers.gym import GymWrapper, note_on_remapping
from berus.wrappers.legal_actions import mask_reader

_FIELD = "the action mask"


class LegalPlay:
    """Follows one environment's timesteps, and draws an action that is legal on the latest.

    Attributes:
        source: Where the masks come from, in words; None while there has been none.
        is_separate: Whether that is outside the observation.
    """

    def __init__(self, spec: EnvironmentSpec, rng: np.random.Generator) -> None:
        self._spec, self._rng = spec, rng
        self._counts = choice_counts(spec.actions)
        self._is_team = has_several_agents(spec)
        self._name = mask_name(spec.observations, spec.actions)
        self._mask: Any = None
        self._remapper: str | None = None
        self._first_had_mask = True
        self.source = self._name and f"the field {self._name}"
        self.is_separate = False

    def action(self) -> NestedArray:
        spec = self._spec.actions
        action = sample(spec, self._rng)
        if self._mask is None:
            return action
        if not self._is_team:
            return make_legal(action, spec, self._mask, self._rng)
        legal = {a: make_legal(action[a], spec[a], m, self._rng) for a, m in self._mask.items()}
        return {**action, **legal}

    def read(self, environment: dm_env.Environment, timestep: dm_env.TimeStep) -> Any:
        """The mask as the environment gives it. This runs the environment's own code."""
        if timestep.last() or sum(self._counts) < 2:
            return None
        if self._is_team:
            masks = {agent: legal_field(own) for agent, own in timestep.observation.items()}
            return {agent: mask for agent, mask in masks.items() if mask is not None}
        if self._name:
            return field_of(timestep.observation, self._name)
        if (reader := mask_reader(environment)) is None:
            return None
        mask, owner = reader(), getattr(reader, "__self__", None)
        if mask is not None and isinstance(owner, GymWrapper) and owner.mask.remapper:
            self._remapper = owner.mask.remapper
            return None
        return mask

    def take(self, mask: Any, timestep: dm_env.TimeStep) -> Iterator[Problem]:
        """Takes what `read` gave. A problem's rule is "fault" or a warning's own."""
        self._mask = None
        if timestep.first():
            self._first_had_mask = mask is not None
        if mask is None:
            return
        if self._is_team:
            self._mask = mask
            return
        if self.source is None:
            self.source, self.is_separate = "action_masks() or info", True
        if not self._first_had_mask:
            text = "is missing after reset(), so agents obey it only with --action-mask. Add it."
            yield Problem(_FIELD, "late", text)
        try:
            self._mask = flat_mask(mask, sum(self._counts))
        except Mismatch as error:
            yield Problem(_FIELD, "fault", error.problem)
            return
        if np.concatenate(by_entry(self._mask, self._counts)).sum() > self._mask.sum():
            text = "allows no choice although the episode goes on, so agents take all to be legal."
            yield Problem(_FIELD, "empty", text)

    def unused_masks(self) -> Iterator[Problem]:
        """What looks like a mask, but is not obeyed."""
        if self._remapper:
            yield Problem(_FIELD, "unused", note_on_remapping(self._remapper))
        field = field_of(self._spec.observations, ACTION_MASK)
        if field is not None and self._counts and not self._name and not self.is_separate:
            shapes = ", ".join(str(leaf.shape) for leaf in tree.flatten(field))
            yield Problem(
                f"observation[{ACTION_MASK!r}]",
                "unused",
                f"is not obeyed. That needs {sum(self._counts)} flags of 0 or 1, one for each "
                f"choice, and it has shape {shapes}.",
            )
