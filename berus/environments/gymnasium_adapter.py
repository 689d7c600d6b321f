"""A dm_env environment as a Gymnasium one."""

import copy
from collections.abc import Callable
from typing import Any

import dm_env
import gymnasium
import numpy as np
import tree
from gymnasium.envs.registration import EnvSpec

from berus.environments.source import EnvironmentLike, EnvironmentSource
from berus.errors import UsageError
from berus.wrappers.gym_spaces import Translation


def to_gymnasium(
    environment: "dm_env.Environment | EnvironmentLike", render_mode: str | None = None
) -> gymnasium.Env[Any, Any]:
    """A Gymnasium environment from a name, a factory or a dm_env environment.

    A last timestep is `terminated` if its discount is 0 and `truncated` otherwise, and every
    step's discount is in `info["discount"]`. dm_env seeds an environment when it is made, so
    `reset(seed=...)` makes it anew. An environment that is already made keeps its own seed.
    """
    if render_mode not in (None, "rgb_array"):
        raise UsageError(f"render_mode is {render_mode!r}, but it must be 'rgb_array' or None.")
    if isinstance(environment, str) or callable(environment):
        make = EnvironmentSource.of(environment, portable=False)
        return _Adapter(make.make(0), make, render_mode)
    return _Adapter(environment, None, render_mode)


class _Adapter(gymnasium.Env[Any, Any]):
    def __init__(
        self,
        environment: dm_env.Environment,
        make: Callable[[int], dm_env.Environment] | None,
        render_mode: str | None,
    ) -> None:
        if getattr(environment.reward_spec(), "shape", None) != ():
            raise UsageError(
                f"The reward spec is {environment.reward_spec()!r}, but Gymnasium takes one "
                "number. Wrap the environment so that it combines its rewards."
            )
        self.environment, self._make = environment, make
        self._observations = Translation.of_spec("observation", environment.observation_spec())
        self._actions = Translation.of_spec("action", environment.action_spec())
        self.observation_space, self.action_space = self._observations.space, self._actions.space
        self._seeded = self._in_episode = False

        draws = hasattr(environment, "render") or hasattr(environment, "physics")
        if render_mode and not draws:
            raise UsageError("The environment has no render(), so leave out render_mode.")
        self.render_mode = render_mode
        self.metadata = {"render_modes": [render_mode] if render_mode else [], "render_fps": 30}
        self.spec = EnvSpec(
            "berus/Adapter-v0",
            lambda **options: to_gymnasium(make or copy.deepcopy(environment), **options),
            nondeterministic=make is None,
            kwargs={"render_mode": render_mode} if render_mode else {},
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self._make is not None and (seed is not None or not self._seeded):
            # As everywhere in Gymnasium, an environment that is given no seed picks its own.
            fresh = self._make(int(self.np_random.integers(2**31)) if seed is None else seed)
            self.environment.close()
            self.environment, self._seeded = fresh, True
        self._in_episode = True
        return self._observations.to_gymnasium(self.environment.reset().observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._in_episode:
            raise gymnasium.error.ResetNeeded("Call reset() before the first step of each episode.")
        timestep = self.environment.step(self._actions.from_gymnasium(action))
        last, discount = bool(timestep.last()), copy.deepcopy(timestep.discount)
        self._in_episode = not last
        terminated = last and not any(np.any(leaf) for leaf in tree.flatten(discount))
        observation = self._observations.to_gymnasium(timestep.observation)
        info = {"discount": discount}
        return observation, float(timestep.reward), terminated, last and not terminated, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return getattr(self.environment, "physics", self.environment).render()

    def close(self) -> None:
        self.environment.close()
