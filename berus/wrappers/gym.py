"""A Gymnasium environment as a dm_env one."""

import contextlib
import contextvars
import functools
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import dm_env
import numpy as np

from berus.errors import Mismatch, UsageError
from berus.layout import Layout, sketch
from berus.types import NestedArray, NestedSpec
from berus.wrappers.adaptive import LATEST_NORMALIZED, ObservationNormalizer
from berus.wrappers.base import EnvironmentWrapper
from berus.wrappers.gym_normalizers import GymNormalizeReward, gym_normalizers

_REWARD = Layout.of_value(0.0)
_NUMBERS = (float, int, np.generic)
_MID, _LAST = dm_env.StepType.MID, dm_env.StepType.LAST
_timestep = functools.partial(tuple.__new__, dm_env.TimeStep)  # Twice as quick as the class.
_RESULTS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}
_IS_QUIET = contextvars.ContextVar("is_quiet", default=False)


def is_gymnasium(environment: object) -> bool:
    """Whether `environment` is Gymnasium's, found out without importing it."""
    gymnasium = sys.modules.get("gymnasium")
    return gymnasium is not None and isinstance(environment, gymnasium.Env)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Wrappers that are made in the block do not warn of the fields that they leave out."""
    token = _IS_QUIET.set(True)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)


def one_number(reward: Any, name: str = "reward") -> float:
    """A reward as a float. It may come as an array of one element."""
    if not isinstance(reward, _NUMBERS) and np.shape(reward) == (1,):
        reward = reward[0]
    try:
        return _REWARD.pack(reward)[0]  # type: ignore[no-any-return]
    except Mismatch as error:
        raise error.within(name) from None


class GymWrapper(EnvironmentWrapper):
    """Gives a Gymnasium environment dm_env's interface.

    A terminated episode ends with discount 0, and one that is only truncated with discount 1.
    `seed` goes to the first `reset`, which fixes every episode after it too.

    Attributes:
        left_out: The paths of the observation's text fields, which it leaves out.
        normalizers: Stand for Gymnasium's normalisers in checkpoints and evaluations.
    """

    def __init__(self, environment: Any, seed: int | None = None) -> None:
        from berus.wrappers import gym_masks, gym_spaces

        for name in ("observation_space", "action_space"):
            if not hasattr(environment, name):
                raise UsageError(
                    f"{type(environment).__name__} has no {name}, which a Gymnasium environment "
                    "sets in its __init__."
                )
        super().__init__(environment)
        space = environment.observation_space
        self.left_out = gym_spaces.text_fields(space, "observation")
        if self.left_out and len(numbers := gym_spaces.space_without_text(space)):  # type: ignore[arg-type]
            space = numbers
        self._observations = gym_spaces.Translation.of_space("observation", space)
        self._actions = gym_spaces.Translation.of_space("action", environment.action_space)
        self.starts = [*self._observations.starts, *self._actions.starts]
        if self.left_out and not _IS_QUIET.get():
            warnings.warn(note_on_text(self.left_out), stacklevel=2)
        self._seed = seed
        self._info: dict[str, Any] | None = None
        self.unconverted_observation: Any = None
        """The latest observation before its conversion, which `berus check` looks at."""
        self._in_episode = False
        self.mask = gym_masks.GymMask(environment)
        self.normalizers = list(gym_normalizers(environment))
        self._normalizes = any(isinstance(own, ObservationNormalizer) for own in self.normalizers)
        self._reward_normalizers = [
            x for x in self.normalizers if isinstance(x, GymNormalizeReward)
        ]

    def reset(self) -> dm_env.TimeStep:
        result = self._environment.reset(seed=self._seed)
        observation, self._info = _parts("reset", result)
        self._seed, self._in_episode = None, True
        return dm_env.restart(self._converted(observation))

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        if not self._in_episode:
            return self.reset()
        result = self._environment.step(self._actions.to_gymnasium(action))
        observation, reward, terminated, truncated, self._info = _parts("step", result)
        self._in_episode = not (terminated or truncated)
        for normalizer in self._reward_normalizers:
            reward = normalizer.reward_to_report(reward)
        observation = self._converted(observation)
        step_type, discount = _MID if self._in_episode else _LAST, 0.0 if terminated else 1.0
        return _timestep((step_type, one_number(reward), discount, observation))

    def render(self) -> Any:
        """A picture. The first call sets a missing `render_mode`, which can slow down each step."""
        inner = getattr(self._environment, "unwrapped", self._environment)
        modes = getattr(inner, "metadata", {}).get("render_modes", ())
        if "rgb_array" in modes and getattr(inner, "render_mode", None) is None:
            inner.render_mode = "rgb_array"
        return self._environment.render() if hasattr(inner, "render") else None

    def get_info(self) -> dict[str, Any] | None:
        """The `info` that came with the latest timestep."""
        return self._info

    def action_masks(self) -> Any:
        """What the environment's method of this name gives, or else its latest mask in `info`."""
        return self.mask(self._info)

    def has_action_masks(self) -> bool:
        """Only a `reset` shows what `info` holds. The next one still gets the seed."""
        info = self._info
        if not self.mask.is_certain and info is None:
            result = self._environment.reset(seed=self._seed)
            _, info = _parts("reset", result)
        found = self.mask.is_certain or self.mask(info) is not None
        if found and self.mask.remapper:
            warnings.warn(f"The action mask {note_on_remapping(self.mask.remapper)}", stacklevel=2)
        return found and not self.mask.remapper

    def observation_spec(self) -> NestedSpec:
        return self._observations.spec

    def action_spec(self) -> NestedSpec:
        return self._actions.spec

    reward_spec = dm_env.Environment.reward_spec
    discount_spec = dm_env.Environment.discount_spec

    def _converted(self, observation: Any) -> NestedArray:
        if self.left_out:
            from berus.wrappers.gym_spaces import value_without_text

            observation = value_without_text(self._environment.observation_space, observation)
        self.unconverted_observation = observation
        converted = self._observations.from_gymnasium(observation)
        if self._normalizes:
            LATEST_NORMALIZED[self] = converted
        return converted


def note_on_remapping(wrapper: str) -> str:
    return (
        f"is not obeyed, as it is that of the actions inside {wrapper}. Give that "
        "wrapper a method action_masks(), or pass --action-mask if the mask fits it too."
    )


def note_on_text(paths: list[str]) -> str:
    return f"Agents take numbers, so the text in {', '.join(paths)} is left out."


def _parts(method: str, result: Any) -> Any:
    names = _RESULTS[method]
    if not isinstance(result, (tuple, list)) or len(result) != len(names):
        raise UsageError(
            f"{method}() returned {sketch(result)}, but Gymnasium's returns ({', '.join(names)}). "
            "Was the environment written for the old gym package?"
        )
    return result
