"""One actor in one environment."""

import math
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import Any

import dm_env

from berus.core import Actor
from berus.errors import UsageError
from berus.loggers import Counter, Logger, make_default_logger
from berus.loops.observers import EnvLoopObserver
from berus.loops.tracker import EpisodeTracker, tracker_for

_LAST = dm_env.StepType.LAST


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
        tracker: keeps the episode's statistics; pass one to add losses and penalties to them.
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
        *,
        tracker: EpisodeTracker | None = None,
    ) -> None:
        self._environment = environment
        self._actor = actor
        self._counter = Counter() if counter is None else counter
        self._logger = make_default_logger(label) if logger is None else logger
        self._should_update = should_update
        self._observers = tuple(observers)
        self._tracker = tracker_for(environment.reward_spec(), 1, tracker)

    def run_episode(self) -> dict[str, Any]:
        """Runs one episode and returns its statistics, without logging them."""
        environment, actor, tracker = self._environment, self._actor, self._tracker
        steps, selecting, stepping = 0, 0.0, 0.0

        attach(actor, (environment,))
        tracker.start()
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
            tracker.step(timestep.reward)

            actor.observe(action, timestep)
            for observer in self._observers:
                observer.observe(environment, timestep, action)
            if self._should_update:
                actor.update()

        result = {
            **tracker.finish(),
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
        max_episodes, max_steps = run_limits(num_episodes, num_steps)
        episodes = steps = 0
        while episodes < max_episodes and steps < max_steps:
            result = self.run_episode()
            episodes += 1
            steps += result["episode_length"]
            self._logger.write(result)
        return steps


def play_episodes(
    environment: dm_env.Environment,
    actor: Actor,
    *,
    should_update: bool,
    stop: Callable[[], bool] | None = None,
) -> Iterator[int]:
    """Yields the length of episode after episode, until `stop()` is true before a step.

    This is `EnvironmentLoop` without its statistics, which cost more than a bandit's whole
    episode. Of the environment, it uses only `reset` and `step`, so the caller does the `attach`.
    """
    while True:
        timestep, length = environment.reset(), 0
        actor.observe_first(timestep)
        while timestep.step_type != _LAST:
            if stop is not None and stop():
                return
            action = actor.select_action(timestep.observation)
            timestep = environment.step(action)
            actor.observe(action, timestep)
            if should_update:
                actor.update()
            length += 1
        yield length


def attach(actor: object, environments: Sequence[dm_env.Environment]) -> None:
    """Calls the actor's `attach_environments`, if it has one, so that it can plan in copies."""
    if hook := getattr(actor, "attach_environments", None):
        hook(environments)


def run_limits(num_episodes: int | None, num_steps: int | None) -> tuple[float, float]:
    """The limits on episodes and on steps of a loop's `run`, infinite where none is given."""
    if num_episodes is not None and num_steps is not None:
        raise UsageError("Give num_episodes or num_steps, not both.")
    return (
        math.inf if num_episodes is None else num_episodes,
        math.inf if num_steps is None else num_steps,
    )
