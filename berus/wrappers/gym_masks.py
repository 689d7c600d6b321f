"""Finds the action mask of a Gymnasium environment, also from behind its wrappers."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium

from berus.masks import ACTION_MASK
from berus.wrappers.gym_normalizers import gym_layers


class GymMask:
    """A method `action_masks()`, a field that a wrapper has hidden, or else an entry of `info`.

    Attributes:
        is_certain: Whether there is a mask, whatever `info` holds.
        is_hidden: Whether it is a field that a wrapper has hidden.
        remapper: The name of a wrapper that changes the actions outside of the mask's source.
    """

    def __init__(self, environment: Any) -> None:
        self._owner: Any = None
        self.remapper: str | None = None
        for layer in list(gym_layers(environment)):
            # One environment of a batch says so if there is such a wrapper within it.
            self.remapper = self.remapper or getattr(layer, "inner_action_remapper", None)
            if callable(getattr(layer, "action_masks", None)):
                self._owner = layer
                break
            if isinstance(layer, gymnasium.ActionWrapper) and not _keeps_actions(layer):
                self.remapper = self.remapper or type(layer).__name__
            if isinstance(layer, gymnasium.Wrapper) and _hides_mask(layer):
                if not isinstance(layer.env, _MaskTap):
                    layer.env = _MaskTap(layer.env)
                self._owner = layer.env
                break
        self.is_certain = self._owner is not None
        self.is_hidden = isinstance(self._owner, _MaskTap)

    def __call__(self, info: Any) -> Any:
        """The latest mask, or None."""
        if self._owner is not None:
            return self._owner.action_masks()
        return info.get(ACTION_MASK) if isinstance(info, Mapping) else None


class _MaskTap(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Changes nothing, and keeps the mask that a wrapper around it flattens or stacks."""

    mask: Any = None

    def observation(self, observation: Any) -> Any:
        self.mask = observation[ACTION_MASK]
        return observation

    def action_masks(self) -> Any:
        return self.mask


class FinalMask(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Asks for the mask at a time limit, before a batch starts the next episode in that step."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if truncated and not terminated:
            mask = copy.deepcopy(self.env.get_wrapper_attr("action_masks")())
            info = {**info, ACTION_MASK: mask}
        return observation, reward, terminated, truncated, info


def _keeps_actions(wrapper: Any) -> bool:
    return isinstance(wrapper, gymnasium.wrappers.StickyAction)


def _hides_mask(wrapper: Any) -> bool:
    def mask_space(space: Any) -> Any:
        return space.spaces.get(ACTION_MASK) if isinstance(space, gymnasium.spaces.Dict) else None

    inner = mask_space(wrapper.env.observation_space)
    return inner is not None and inner != mask_space(wrapper.observation_space)
