"""A Gymnasium environment as a dm_env one."""

import sys
from typing import Any

import dm_env

from berus.errors import UsageError
from berus.layout import Layout, Mismatch, sketch
from berus.types import NestedArray, NestedSpec
from berus.wrappers.base import EnvironmentWrapper

_REWARD = Layout.of_value(0.0)


def is_gymnasium(environment: object) -> bool:
    """Whether `environment` is Gymnasium's, found out without importing it."""
    gymnasium = sys.modules.get("gymnasium")
    return gymnasium is not None and isinstance(environment, gymnasium.Env)


class GymWrapper(EnvironmentWrapper):
    """Gives a Gymnasium environment dm_env's interface.

    A terminated episode ends with discount 0, and one that is only truncated with discount 1.
    `seed` goes to the first `reset`, which fixes every episode after it too.
    """

    def __init__(self, environment: Any, seed: int | None = None) -> None:
        from berus.wrappers.gym_spaces import Translation

        for name in ("observation_space", "action_space"):
            if not hasattr(environment, name):
                raise UsageError(
                    f"{type(environment).__name__} has no {name}, which a Gymnasium environment "
                    "sets in its __init__."
                )
        super().__init__(environment)
        self._observations = Translation.of_space("observation", environment.observation_space)
        self._actions = Translation.of_space("action", environment.action_space)
        self._seed = seed
        self._info: dict[str, Any] | None = None
        self.unconverted_observation: Any = None
        """The latest observation before its conversion, which `berus check` looks at."""
        self._in_episode = False

    def reset(self) -> dm_env.TimeStep:
        result = self._environment.reset(seed=self._seed)
        self.unconverted_observation, self._info = _parts("reset", result, "observation", "info")
        self._seed, self._in_episode = None, True
        return dm_env.restart(self._observations.from_gymnasium(self.unconverted_observation))

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        if not self._in_episode:
            return self.reset()
        result = self._environment.step(self._actions.to_gymnasium(action))
        self.unconverted_observation, reward, terminated, truncated, self._info = _parts(
            "step", result, "observation", "reward", "terminated", "truncated", "info"
        )
        self._in_episode = not (terminated or truncated)
        try:
            (reward,) = _REWARD.pack(reward)
        except Mismatch as error:
            raise error.within("reward") from None
        return dm_env.TimeStep(
            dm_env.StepType.MID if self._in_episode else dm_env.StepType.LAST,
            reward,
            0.0 if terminated else 1.0,
            self._observations.from_gymnasium(self.unconverted_observation),
        )

    def get_info(self) -> dict[str, Any] | None:
        """The `info` that came with the latest timestep."""
        return self._info

    def observation_spec(self) -> NestedSpec:
        return self._observations.spec

    def action_spec(self) -> NestedSpec:
        return self._actions.spec

    reward_spec = dm_env.Environment.reward_spec
    discount_spec = dm_env.Environment.discount_spec


def _parts(method: str, result: Any, *names: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise UsageError(
            f"{method}() returned {sketch(result)}, but Gymnasium's returns ({', '.join(names)}). "
            "Was the environment written for the old gym package?"
        )
    return result
