"""Puts an action mask that comes beside the observation into it."""

from collections.abc import Callable
from typing import Any

import dm_env
import numpy as np
import tree

from berus.masks import choice_counts, flat_mask, mask_name, spec_with_mask, with_legal_actions
from berus.multi_agent import AgentID
from berus.specs import EnvironmentSpec, has_several_agents
from berus.types import OLT, NestedArray
from berus.wrappers.base import layers
from berus.wrappers.gym import GymWrapper
from berus.wrappers.observations import ObservationWrapper
from berus.wrappers.pettingzoo import PettingZooWrapper


class LegalActionsWrapper(ObservationWrapper):
    """Adds the field `legal_actions`, which agents keep to. Make it the outermost wrapper.

    The mask comes from a method `action_masks()`, from `info["action_mask"]` of a Gymnasium
    environment, or from a field of the observation that another wrapper has changed since. A dict
    gets a further key. Any other observation becomes `{"observation": ..., "legal_actions": ...}`.
    With PettingZoo, an agent with several discrete actions gets their flags in place of its one.
    """

    def __init__(self, environment: dm_env.Environment) -> None:
        self._size = sum(choice_counts(environment.action_spec()))
        spec = spec_with_mask(environment.observation_spec(), environment.action_spec())
        super().__init__(environment, spec)
        self._read_mask = mask_reader(environment)
        self._is_team = _is_team(environment)

    def _observe(self, timestep: dm_env.TimeStep) -> NestedArray:
        if self._is_team:
            masks = {} if self._read_mask is None else self._read_mask()
            return {
                x: self._masked(x, own, masks.get(x)) for x, own in timestep.observation.items()
            }
        # Nothing is chosen in a terminal state, and many environments cannot give a mask for one.
        is_terminal = timestep.last() and not any(map(np.any, tree.flatten(timestep.discount)))
        mask = None if self._read_mask is None or is_terminal else self._read_mask()
        return with_legal_actions(timestep.observation, flat_mask(mask, self._size))

    def _masked(self, agent: AgentID, observation: OLT, mask: Any) -> OLT:
        [size] = self._observation_spec[agent].legal_actions.shape
        if size == len(observation.legal_actions):
            return observation
        legal = flat_mask(mask, size)
        legal |= not legal.any()  # PettingZoo wants an action even from an agent with no legal one.
        return observation._replace(legal_actions=legal & observation.legal_actions[0])


def with_action_mask(environment: dm_env.Environment, wanted: bool | None) -> dm_env.Environment:
    """Wraps it if that is `wanted` or, with None, if it has a mask that its observation lacks."""
    if wanted is None:
        wanted = has_separate_mask(environment)
    return LegalActionsWrapper(environment) if wanted else environment


def has_separate_mask(environment: dm_env.Environment) -> bool:
    """Whether it has a mask that its observation lacks. Finding out may take a `reset`."""
    if (read := mask_reader(environment)) is None:
        return False
    owner = getattr(read, "__self__", None)
    if _is_team(environment):
        return isinstance(owner, PettingZooWrapper) and owner.has_action_masks()
    observations, actions = environment.observation_spec(), environment.action_spec()
    if sum(choice_counts(actions)) < 2 or mask_name(observations, actions):
        return False
    return owner.has_action_masks() if isinstance(owner, GymWrapper) else True


def mask_reader(environment: dm_env.Environment) -> Callable[[], Any] | None:
    """What gives the latest mask from beside the observation, or None if nothing can."""
    for layer in layers(environment):
        if isinstance(layer, ObservationWrapper) and layer.inner_mask_name:
            return layer.inner_mask
        # A wrapper would pass on the attribute of a layer that is still to come.
        if callable(getattr(type(layer), "action_masks", None)):
            return layer.action_masks  # type: ignore[no-any-return]
    return None


def _is_team(environment: dm_env.Environment) -> bool:
    specs = environment.observation_spec(), environment.action_spec()
    return has_several_agents(EnvironmentSpec(*specs, None, None))
