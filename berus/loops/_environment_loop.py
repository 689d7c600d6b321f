"""One actor in one environment."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any, Protocol

import dm_env
import numpy as np
import tree

from berus._errors import UsageError
from berus.core import Actor
from berus.loggers import Counter, Logger, make_default_logger
from berus.types import NestedArray, NestedSpec
from berus.wrappers._leaves import leaves_for


class EnvLoopObserver(Protocol):
    """Watches episodes and adds its own statistics to their results."""

    def observe_first(self, env: dm_env.Environment, timestep: dm_env.TimeStep) -> None:
        """Starts an episode."""

    def observe(
        self, env: dm_env.Environment, timestep: dm_env.TimeStep, action: NestedArray
    ) -> None:
        """Takes note of a timestep and the action that led to it."""

    def get_metrics(self) -> Mapping[str, Any]:
        """The statistics of the episode that has just ended."""


class EnvironmentLoop:
    """Runs `actor` in `environment`, counting steps and logging each episode.

    Args:
        environment: where to act.
        actor: what acts.
        counter: counts "episodes" and "steps"; pass one to share it with a learner.
        logger: gets each episode's result. The default prints one a second and writes no file.
        should_update: whether to call `actor.update()` after each step.
        label: names the default logger.
        observers: add their metrics to each result.
    """

    def __init__(
        self,
        environment: dm_env.Environment,
        actor: Actor,
        counter: Counter | None = None,
        logger: Logger | None = None,
        should_update: bool = True,
        label: str = "environment_loop",
        observers: Sequence[EnvLoopObserver] = (),
    ) -> None:
        self._environment = environment
        self._actor = actor
        self._counter = Counter() if counter is None else counter
        self._logger = make_default_logger(label) if logger is None else logger
        self._should_update = should_update
        self._observers = tuple(observers)
        self._reward_spec = environment.reward_spec()

    def run_episode(self) -> dict[str, Any]:
        """Runs one episode and returns its statistics, without logging them."""
        environment, actor = self._environment, self._actor
        episode_return = _Return(self._reward_spec)
        steps, selecting, stepping = 0, 0.0, 0.0

        start = perf_counter()
        timestep = environment.reset()
        resetting = perf_counter() - start
        actor.observe_first(timestep)
        for observer in self._observers:
            observer.observe_first(environment, timestep)

        while not timestep.last():
            asked = perf_counter()
            action = actor.select_action(timestep.observation)
            chosen = perf_counter()
            timestep = environment.step(action)
            stepping += perf_counter() - chosen
            selecting += chosen - asked
            steps += 1
            episode_return.add(timestep.reward)

            actor.observe(action, timestep)
            for observer in self._observers:
                observer.observe(environment, timestep, action)
            if self._should_update:
                actor.update()

        duration = perf_counter() - start
        result = {
            "episode_length": steps,
            "episode_return": episode_return.total(),
            "episode_duration": duration,
            "steps_per_second": steps / duration,
            "env_reset_duration_sec": resetting,
            "select_action_duration_sec": selecting / max(steps, 1),
            "env_step_duration_sec": stepping / max(steps, 1),
            **self._counter.increment(episodes=1, steps=steps),
        }
        for observer in self._observers:
            result.update(observer.get_metrics())
        return result

    def run(self, num_episodes: int | None = None, num_steps: int | None = None) -> int:
        """Runs and logs whole episodes until a limit is reached. Returns the number of steps.

        With neither limit, it runs until it is interrupted.
        """
        if num_episodes is not None and num_steps is not None:
            raise UsageError("Give num_episodes or num_steps, not both.")
        episodes = steps = 0
        while (num_episodes is None or episodes < num_episodes) and (
            num_steps is None or steps < num_steps
        ):
            result = self.run_episode()
            episodes += 1
            steps += result["episode_length"]
            self._logger.write(result)
        return steps


class _Return:
    """Sums rewards leaf by leaf, in 64 bits so that long episodes neither overflow nor drift."""

    def __init__(self, spec: NestedSpec) -> None:
        self._spec = spec
        self._is_scalar = not tree.is_nested(spec) and spec.shape == ()
        self._sums: list[Any] = [np.zeros(leaf.shape)[()] for leaf in tree.flatten(spec)]

    def add(self, reward: NestedArray) -> None:
        if self._is_scalar:
            self._sums[0] += float(reward)
            return
        for index, part in enumerate(leaves_for(self._spec, reward)):
            self._sums[index] += np.asarray(part)

    def total(self) -> NestedArray:
        return tree.unflatten_as(self._spec, self._sums)
