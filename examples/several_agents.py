"""A scripted player, to put beside agents that learn.

berus train dqn pettingzoo:classic/tictactoe --out runs/mixed --steps 5000 \\
    --player player_2=examples/several_agents.py:first_free_square
"""

import dm_env
import numpy as np

import berus
from berus.specs import EnvironmentSpec
from berus.types import OLT


class FirstFreeSquare(berus.Actor):
    """An ordinary actor. It sees only its own turns."""

    def select_action(self, observation: OLT) -> int:
        return int(np.flatnonzero(observation.legal_actions)[0])

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        pass

    def observe(self, action: int, next_timestep: dm_env.TimeStep) -> None:
        pass

    def update(self, wait: bool = False) -> None:
        pass


def first_free_square(spec: EnvironmentSpec, seed: int) -> FirstFreeSquare:
    return FirstFreeSquare()
