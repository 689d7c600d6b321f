"""The preprocessing that Atari results have used since DQN."""

import collections
import math
from collections.abc import Iterable
from typing import Any

import dm_env
import numpy as np
from dm_env import specs
from numpy.typing import NDArray

from berus.config import Count, Positive, checked
from berus.errors import UsageError
from berus.types import NestedArray, NestedSpec
from berus.wrappers.base import EnvironmentWrapper
from berus.wrappers.gym import GymWrapper, is_gymnasium

_LUMINANCE = np.array([0.299, 0.587, 0.114])


class GymAtariAdapter(GymWrapper):
    """One of ale-py's Gymnasium games, with (screen, lives) as its observation.

    Its action is a list of one number, for the one player.
    """

    def reset(self) -> dm_env.TimeStep:
        return self._with_lives(super().reset())

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        if not self._in_episode:
            return self.reset()
        return self._with_lives(super().step(np.asarray(action).item()))

    def observation_spec(self) -> NestedSpec:
        return super().observation_spec(), specs.Array((), np.float64, "lives")

    def action_spec(self) -> NestedSpec:
        return [super().action_spec()]

    def _with_lives(self, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        lives = np.float64((self._info or {}).get("lives", 0))
        return timestep._replace(observation=(timestep.observation, lives))


class AtariWrapper(EnvironmentWrapper):
    """Repeats each action, then pools, greys, shrinks and stacks the screens.

    `environment` is a Gymnasium game that skips no frames, or a dm_env that observes
    (RGB screen, lives). `max_episode_len` counts frames, and truncates with discount 1. With
    `zero_discount_on_life_loss`, a step that costs a life has discount 0 and the episode goes on.
    Screens are stacked along a new last axis, oldest first, with zeros before the episode's start.
    """

    def __init__(
        self,
        environment: Any,
        *,
        max_abs_reward: float | None = None,
        scale_dims: tuple[int, int] | None = (84, 84),
        action_repeats: int = 4,
        pooled_frames: int = 2,
        zero_discount_on_life_loss: bool = False,
        expose_lives_observation: bool = False,
        num_stacked_frames: int = 4,
        flatten_frame_stack: bool = False,
        max_episode_len: int | None = None,
        to_float: bool = False,
        grayscaling: bool = True,
    ) -> None:
        super().__init__(_with_screen_and_lives(environment))
        self._repeats = checked("action_repeats", action_repeats, Count)
        self._pooled = checked("pooled_frames", pooled_frames, Count)
        if self._pooled > self._repeats:
            raise UsageError(
                f"pooled_frames is {pooled_frames}, but it must be at most action_repeats, "
                f"which is {action_repeats}."
            )
        if self._repeats > 1 and _frameskip(self._environment) != 1:
            raise UsageError(
                "The game already skips frames, and AtariWrapper would repeat that "
                f"{action_repeats} times. Make it with frameskip=1."
            )
        self._max_reward = _limit("max_abs_reward", max_abs_reward, Positive)
        self._max_frames = _limit("max_episode_len", max_episode_len, Count)
        screen, *others = self._environment.observation_spec()
        self._size = checked("scale_dims", scale_dims or screen.shape[:2], tuple[Count, ...])
        if len(self._size) != 2:
            raise UsageError(f"scale_dims is {scale_dims!r}, but it must be (height, width).")
        self._life_counts = zero_discount_on_life_loss
        self._expose_lives = expose_lives_observation
        self._flatten, self._to_float, self._grey = flatten_frame_stack, to_float, grayscaling

        depth = checked("num_stacked_frames", num_stacked_frames, Count)
        self._blanks = [self._shrunk(np.zeros(screen.shape, np.uint8))] * depth
        self._stack = collections.deque(self._blanks, maxlen=depth)
        sample = self._stacked()
        pixels = specs.BoundedArray(sample.shape, sample.dtype, 0, 1 if to_float else 255, "pixels")
        self._observation_spec = (pixels, *others) if expose_lives_observation else pixels
        self._screen: NDArray[np.uint8] = np.zeros(screen.shape, np.uint8)
        self._frames, self._lives, self._in_episode = 0, 0.0, False

    def reset(self) -> dm_env.TimeStep:
        observation = self._environment.reset().observation
        self._frames, self._lives, self._in_episode = 0, observation[1], True
        self._stack.extend(self._blanks)
        return dm_env.restart(self._observe([observation[0]], observation))

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        if not self._in_episode:
            return self.reset()
        reward, discount = 0.0, 1.0
        screens: collections.deque[NDArray[np.uint8]] = collections.deque(maxlen=self._pooled)
        for _ in range(self._repeats):
            frame = self._environment.step([np.asarray(action)])
            screen, lives, *_ = frame.observation
            screens.append(np.array(screen))  # An emulator may draw the next one in its place.
            reward += float(frame.reward)
            discount *= 0.0 if self._life_counts and lives < self._lives else float(frame.discount)
            self._frames, self._lives = self._frames + 1, lives
            if frame.last() or self._frames >= self._max_frames:
                self._in_episode = False
                break
        return dm_env.TimeStep(
            dm_env.StepType.MID if self._in_episode else dm_env.StepType.LAST,
            min(max(reward, -self._max_reward), self._max_reward),
            discount,
            self._observe(screens, frame.observation),
        )

    @property
    def raw_observation(self) -> NDArray[np.uint8]:
        """The latest screen, as the emulator drew it."""
        return self._screen

    def render(self) -> NDArray[np.uint8]:
        return self._screen

    def observation_spec(self) -> NestedSpec:
        return self._observation_spec

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(int(self._environment.action_spec()[0].maximum) + 1)

    reward_spec = dm_env.Environment.reward_spec
    discount_spec = dm_env.Environment.discount_spec

    def _observe(self, screens: Iterable[NDArray[np.uint8]], latest: NestedArray) -> NestedArray:
        self._screen = np.array(latest[0])
        # Games draw some sprites on every other frame only.
        self._stack.append(self._shrunk(np.maximum.reduce(list(screens))))
        return (self._stacked(), *latest[1:]) if self._expose_lives else self._stacked()

    def _shrunk(self, screen: NDArray[np.uint8]) -> NDArray[np.uint8]:
        from PIL import Image

        if self._grey:
            screen = (screen.reshape(-1, 3) @ _LUMINANCE).astype(np.uint8).reshape(screen.shape[:2])
        height, width = self._size
        return np.asarray(
            Image.fromarray(screen).resize((width, height), Image.Resampling.BILINEAR)
        )

    def _stacked(self) -> NDArray[Any]:
        pixels = np.stack(self._stack, axis=-1)
        if self._flatten:
            pixels = pixels.reshape(*pixels.shape[:-2], -1)
        return pixels / 255 if self._to_float else pixels


def _limit(name: str, value: float | None, hint: Any) -> float:
    return float(checked(name, value, hint)) if value and value != math.inf else math.inf


def _frameskip(environment: Any) -> Any:
    return getattr(getattr(environment, "unwrapped", None), "_frameskip", 1)


def _with_screen_and_lives(environment: Any) -> dm_env.Environment:
    if type(environment) is GymWrapper:
        environment = GymAtariAdapter(environment.environment, environment._seed)
    elif is_gymnasium(environment):
        environment = GymAtariAdapter(environment)
    spec = environment.observation_spec()
    has_lives = isinstance(spec, tuple | list) and len(spec) > 1
    if not has_lives or getattr(spec[0], "shape", ())[2:] != (3,):
        raise UsageError(
            "AtariWrapper needs an environment that observes an RGB screen of shape (H, W, 3) and "
            'the lives left. Make the game with gymnasium.make("ALE/Pong-v5", frameskip=1).'
        )
    return environment
