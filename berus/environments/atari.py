"""`atari:GAME`: the Arcade Learning Environment, with the usual preprocessing."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import dm_env

from berus.config import Count, Fraction, Natural, Positive, make_config
from berus.environments.source import require
from berus.errors import UsageError, unknown
from berus.wrappers import AtariWrapper, GymAtariAdapter


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options:
    sticky_actions: Fraction = 0.25
    full_action_space: bool = False
    mode: Natural | None = None
    difficulty: Natural | None = None
    # The rest are AtariWrapper's.
    max_episode_len: Count | None = 108_000
    max_abs_reward: Positive | None = None
    zero_discount_on_life_loss: bool = False
    scale_dims: tuple[Count, ...] | None = (84, 84)
    action_repeats: Count = 4
    pooled_frames: Count = 2
    num_stacked_frames: Count = 4


def import_ale() -> Any:
    """ale_py, with its games registered and its banner turned off."""
    ale = require("ale_py", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    return ale


def load(task: str, seed: int, options: Mapping[str, Any]) -> dm_env.Environment:
    """`task` is spelt like MsPacman or ms_pacman."""
    import gymnasium

    settings = dataclasses.asdict(make_config(_Options, options))
    import_ale()
    games = [spec.name for spec in gymnasium.registry.values() if spec.namespace == "ALE"]
    game = {name.lower(): name for name in games}.get(task.replace("_", "").lower())
    if game is None:
        raise unknown("Atari game", task, games)
    try:
        environment = gymnasium.make(
            f"ALE/{game}-v5",
            frameskip=1,
            max_num_frames_per_episode=None,
            repeat_action_probability=settings.pop("sticky_actions"),
            full_action_space=settings.pop("full_action_space"),
            mode=settings.pop("mode"),
            difficulty=settings.pop("difficulty"),
        ).unwrapped
    except RuntimeError as error:
        raise UsageError(f"Cannot load atari:{task}: {error}") from None
    return AtariWrapper(GymAtariAdapter(environment, seed), **settings)
