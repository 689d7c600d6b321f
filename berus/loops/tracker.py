"""The statistics of episodes, which every loop reports."""

import collections
from time import perf_counter
from typing import Any, SupportsFloat

import numpy as np
import tree
from dm_env import specs

from berus.config import Count, checked
from berus.errors import UsageError
from berus.loggers.base import plain_row
from berus.types import NestedArray, NestedSpec
from berus.wrappers.leaves import leaves_for


class EpisodeTracker:
    """Keeps the statistics of the running episode in each of `count` environments.

    Give it to a loop, which calls `start`, `step` and `finish`, and let the actor add shaped
    rewards, penalties and losses. Or make all the calls in a loop of your own. `index` says which
    environment is meant.

    Args:
        reward_spec: the structure of the rewards, if they are not single numbers.
        count: the number of environments.
        window: the number of recent episodes that `summary` covers.
    """

    def __init__(self, reward_spec: NestedSpec = None, count: int = 1, window: int = 100) -> None:
        self._spec = specs.Array((), float) if reward_spec is None else reward_spec
        self._is_scalar = not tree.is_nested(self._spec) and self._spec.shape == ()
        self._shapes = [leaf.shape for leaf in tree.flatten(self._spec)]
        self._running = [self._new_episode() for _ in range(checked("count", count, Count))]
        self._recent: collections.deque[dict[str, Any]]
        self._recent = collections.deque(maxlen=checked("window", window, Count))

    def start(self, index: int = 0) -> None:
        """Begins an episode, and forgets an unfinished one."""
        self._running[index] = self._new_episode()

    def step(self, reward: NestedArray, index: int = 0) -> None:
        """Counts a step, with the reward that the environment gave for it."""
        episode = self._running[index]
        episode.length += 1
        if self._is_scalar:
            episode.sums[0] += reward.item() if type(reward) is np.ndarray else float(reward)
            return
        for leaf, part in enumerate(leaves_for(self._spec, reward)):
            episode.sums[leaf] += np.asarray(part)

    def add_shaped_reward(self, amount: SupportsFloat, index: int = 0) -> None:
        """Adds a bonus that the agent gets on top of the environment's reward."""
        self._running[index].shaping["episode_shaped_reward"] += float(amount)

    def add_penalty(self, amount: SupportsFloat, index: int = 0) -> None:
        """Adds a cost that is taken from the agent's reward."""
        self._running[index].shaping["episode_penalty"] += float(amount)

    def add_loss(self, value: SupportsFloat, name: str = "loss") -> None:
        """Adds a learner's loss to every running episode. Each reports the mean of its own."""
        loss = float(value)
        for episode in self._running:
            total, count = episode.losses.get(name, (0.0, 0))
            episode.losses[name] = total + loss, count + 1

    def finish(self, index: int = 0) -> dict[str, Any]:
        """Ends an episode and returns its statistics. Further calls belong to the next one."""
        episode = self._running[index]
        duration = perf_counter() - episode.began
        sums = episode.sums
        result = {
            **{name: total / count for name, (total, count) in episode.losses.items()},
            "episode_length": episode.length,
            "episode_return": sums[0] if self._is_scalar else tree.unflatten_as(self._spec, sums),
            "episode_duration": duration,
            "steps_per_second": episode.length / duration if duration else 0.0,
        }
        if shaping := episode.shaping:
            net = shaping["episode_shaped_reward"] - shaping["episode_penalty"]
            result.update(shaping, episode_shaped_return=float(sum(map(np.sum, sums))) + net)
        self._recent.append(dict(result))
        self.start(index)
        return result

    def summary(self) -> dict[str, Any]:
        """The mean of each statistic over the recent episodes that have it."""
        columns = collections.defaultdict(list)
        for result in self._recent:
            for name, value in plain_row(result).items():
                columns[name].append(value)
        return {name: np.mean(values, axis=0).tolist() for name, values in columns.items()}

    def _new_episode(self) -> "_Episode":
        return _Episode([np.zeros(shape) if shape else np.float64(0) for shape in self._shapes])


class _Episode:
    def __init__(self, zeros: list[Any]) -> None:
        self.began = perf_counter()
        self.length = 0
        self.sums = zeros
        """Of each leaf of the reward, in 64 bits so that they neither overflow nor drift."""
        self.shaping: dict[str, float] = collections.defaultdict(float)
        self.losses: dict[str, tuple[float, int]] = {}


def tracker_for(
    reward_spec: NestedSpec, count: int, given: EpisodeTracker | None
) -> EpisodeTracker:
    """A tracker for a loop's environments: a new one, or the user's if it fits."""
    fitting = EpisodeTracker(reward_spec, count)
    if given is None:
        return fitting
    if len(given._running) != count or given._shapes != fitting._shapes:
        raise UsageError(
            "The tracker was made for other environments. "
            f"Make it with EpisodeTracker(environment.reward_spec(), count={count})."
        )
    return given
