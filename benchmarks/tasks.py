"""Environments for learning runs that no library gives as they are."""

import importlib
from typing import Any

import dm_env
import gymnasium
import numpy as np
from bsuite.environments.deep_sea import DeepSea

from berus import environments, specs, wrappers

CODE_SIZE = 32


class CodedSea(wrappers.EnvironmentWrapper):
    """bsuite's deep sea, in which each cell is seen as a fixed vector of normal numbers."""

    def __init__(self, size: int, seed: int) -> None:
        super().__init__(DeepSea(size, seed=seed, mapping_seed=0))
        self._codes = np.random.default_rng(0).standard_normal((size * size, CODE_SIZE), np.float32)

    def reset(self) -> dm_env.TimeStep:
        return self._coded(super().reset())

    def step(self, action: Any) -> dm_env.TimeStep:
        return self._coded(super().step(action))

    def observation_spec(self) -> specs.Array:
        return specs.Array([CODE_SIZE], np.float32)

    def _coded(self, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        return timestep._replace(observation=timestep.observation.ravel() @ self._codes)


def coded_sea(seed: int) -> dm_env.Environment:
    """Of size 20, with noise and four distractors."""
    noisy = wrappers.ObservationNoiseWrapper(CodedSea(20, seed), 0.05, seed)
    return wrappers.DistractorWrapper(noisy, 4, seed=seed)


def shifted_acrobot(seed: int) -> dm_env.Environment:
    """Acrobot behind noise, four distractors, a rotation and other units."""
    noisy = wrappers.ObservationNoiseWrapper(environments.load("gym:Acrobot-v1", seed), 0.02, seed)
    rotated = wrappers.RotateObservationWrapper(wrappers.DistractorWrapper(noisy, 4, seed=seed), 0)
    return wrappers.ObservationUnitsWrapper(rotated, layout=0)


def empty_room(seed: int, dtype: str = "uint8", high: float = 255) -> gymnasium.Env[Any, Any]:
    """MiniGrid's view, with the same values under another dtype or declared range."""
    from minigrid.wrappers import ImgObsWrapper

    view = ImgObsWrapper(gymnasium.make("MiniGrid-Empty-5x5-v0"))
    space = gymnasium.spaces.Box(0, high, view.observation_space.shape, np.dtype(dtype))
    return gymnasium.wrappers.TransformObservation(view, lambda x: x.astype(dtype), space)


def grid_pixels(seed: int, task: str) -> gymnasium.Env[Any, Any]:
    """A MiniGrid task, in which the agent sees 5 by 5 cells as 15 by 15 colour pixels."""
    importlib.import_module("minigrid")
    game: Any = gymnasium.make(f"MiniGrid-{task}-v0", agent_view_size=5)
    pictures: dict[bytes, Any] = {}

    def picture(observation: dict[str, Any]) -> Any:
        # Drawing takes longer than the step, and there are few different views.
        if (view := observation["image"].tobytes()) not in pictures:
            pictures[view] = game.unwrapped.get_frame(tile_size=3, agent_pov=True)
        return pictures[view].copy()

    space = gymnasium.spaces.Box(0, 255, (15, 15, 3), np.uint8)
    return gymnasium.wrappers.TransformObservation(game, picture, space)
