"""The wrapper that changes nothing, for others to build on."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import dm_env

from berus.types import NestedArray, NestedSpec


class EnvironmentWrapper(dm_env.Environment):
    """Passes every call, and any attribute that it lacks, on to `environment`."""

    def __init__(self, environment: dm_env.Environment) -> None:
        self._environment = environment

    def __getattr__(self, name: str) -> Any:
        # copy and pickle look for special methods on an instance that has no attributes yet, and
        # the inner environment's would copy that environment in place of the wrapper.
        if name == "_environment" or name.startswith("__"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._environment, name)

    @property
    def environment(self) -> dm_env.Environment:
        """The environment directly inside this wrapper."""
        return self._environment

    def reset(self) -> dm_env.TimeStep:
        return self._environment.reset()

    def step(self, action: NestedArray) -> dm_env.TimeStep:
        return self._environment.step(action)

    def observation_spec(self) -> NestedSpec:
        return self._environment.observation_spec()

    def action_spec(self) -> NestedSpec:
        return self._environment.action_spec()

    def reward_spec(self) -> NestedSpec:
        return self._environment.reward_spec()

    def discount_spec(self) -> NestedSpec:
        return self._environment.discount_spec()

    def close(self) -> None:
        self._environment.close()


def layers(environment: Any) -> Iterator[Any]:
    """The wrappers around an environment, outermost first, and then the environment."""
    while isinstance(environment, EnvironmentWrapper):
        yield environment
        environment = environment.environment
    yield environment


def wrap_all(
    environment: dm_env.Environment,
    wrappers: Iterable[Callable[[dm_env.Environment], dm_env.Environment]],
) -> dm_env.Environment:
    """Applies `wrappers` in order, so that the first ends up innermost."""
    for wrap in wrappers:
        environment = wrap(environment)
    return environment
