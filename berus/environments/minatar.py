"""`minatar:GAME`: five Atari games on a 10 by 10 grid, with a plane for each kind of object."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import dm_env
import numpy as np
from dm_env import specs
from numpy.typing import NDArray

from berus.config import Count, Fraction, make_config
from berus.environments.game import Game, draw_planes
from berus.environments.source import require
from berus.errors import unknown

GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options:
    sticky_actions: Fraction = 0.1
    full_action_space: bool = False
    difficulty_ramping: bool = True
    max_episode_len: Count = 10_000
    """Without it, a Seaquest player who stays at the surface would play for ever."""


def load(task: str, seed: int, options: Mapping[str, Any]) -> dm_env.Environment:
    game = {name.replace("_", ""): name for name in GAMES}.get(task.replace("_", "").lower())
    if game is None:
        raise unknown("MinAtar game", task, GAMES)
    return _MinAtar(game, seed, make_config(_Options, options))


class _MinAtar(Game):
    def __init__(self, name: str, seed: int, options: _Options) -> None:
        minatar = require("minatar", "minatar")
        self._game = minatar.Environment(name, options.sticky_actions, options.difficulty_ramping)
        self._game.seed(seed % 2**32)
        every_move = range(self._game.num_actions())
        self._moves = every_move if options.full_action_space else self._game.minimal_action_set()
        self._step_limit = options.max_episode_len
        # Freeway ends only by a clock that the player cannot see, which is a truncation.
        self._timed = name == "freeway"
        if self._timed:
            self._step_limit = min(self._step_limit, self._game.env.terminate_timer + 1)

    def observation_spec(self) -> specs.Array:
        return specs.BoundedArray(self._game.state_shape(), bool, False, True, "planes")

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(len(self._moves), name="action")

    def render(self) -> NDArray[np.uint8]:
        return draw_planes(self._observe())

    def _start(self) -> None:
        self._game.reset()

    def _act(self, action: int) -> tuple[float, bool]:
        reward, over = self._game.act(self._moves[action])
        return reward, over and not self._timed

    def _observe(self) -> NDArray[np.bool_]:
        return np.asarray(self._game.state(), bool)
