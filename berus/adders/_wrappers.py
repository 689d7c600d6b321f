"""Adders that pass timesteps on to other adders."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import dm_env

from berus.adders._adder import Adder, check_first, check_next
from berus.adders._inputs import Inputs
from berus.types import NestedArray


class ForkingAdder(Adder):
    """Passes every call to each of `adders`, in order. If one raises, the earlier ones keep it."""

    def __init__(self, adders: Sequence[Adder]) -> None:
        self._adders = list(adders)

    def add_first(self, timestep: dm_env.TimeStep, *extras: NestedArray) -> None:
        for adder in self._adders:
            adder.add_first(timestep, *extras)

    def add(
        self, action: NestedArray, next_timestep: dm_env.TimeStep, extras: NestedArray = ()
    ) -> None:
        for adder in self._adders:
            adder.add(action, next_timestep, extras)

    def reset(self) -> None:
        for adder in self._adders:
            adder.reset()

    def close(self) -> None:
        for adder in self._adders:
            adder.close()


class IgnoreExtrasAdder(ForkingAdder):
    """Passes everything but the extras to `adder`."""

    def __init__(self, adder: Adder) -> None:
        super().__init__([adder])

    def add_first(self, timestep: dm_env.TimeStep, *extras: NestedArray) -> None:
        super().add_first(timestep)

    def add(
        self, action: NestedArray, next_timestep: dm_env.TimeStep, extras: NestedArray = ()
    ) -> None:
        super().add(action, next_timestep)


class RewardMapAdder(ForkingAdder):
    """Replaces each reward with `reward_fn(timestep, action, next_timestep)` on its way to `adder`.

    `timestep` is the one that the action was taken on, so `timestep.first()` tells a function
    with state that a new episode has begun.
    """

    def __init__(
        self,
        adder: Adder,
        reward_fn: Callable[[dm_env.TimeStep, NestedArray, dm_env.TimeStep], NestedArray],
    ) -> None:
        super().__init__([adder])
        self._reward_fn = reward_fn
        self._timestep: dm_env.TimeStep | None = None

    def add_first(self, timestep: dm_env.TimeStep, *extras: NestedArray) -> None:
        super().add_first(timestep, *extras)
        self._timestep = copy.deepcopy(timestep)

    def add(
        self, action: NestedArray, next_timestep: dm_env.TimeStep, extras: NestedArray = ()
    ) -> None:
        check_next(next_timestep, self._timestep is not None)
        reward = self._reward_fn(self._timestep, action, next_timestep)
        super().add(action, next_timestep._replace(reward=reward), extras)
        self._timestep = None if next_timestep.last() else copy.deepcopy(next_timestep)

    def reset(self) -> None:
        self._timestep = None
        super().reset()


class EpisodeStep(NamedTuple):
    """The arguments of one call to `add`."""

    action: NestedArray
    next_timestep: dm_env.TimeStep
    extras: NestedArray = ()


class Episode(NamedTuple):
    """An episode as an adder receives it."""

    first: dm_env.TimeStep
    steps: Sequence[EpisodeStep]

    def feed(self, adder: Adder) -> None:
        """Gives the whole episode to `adder`."""
        adder.add_first(self.first)
        for step in self.steps:
            adder.add(*step)


class EpisodeMapAdder(ForkingAdder):
    """Hands `episode_fn` a copy of each finished episode, and passes on the ones that it returns.

    It may return any number: none to filter, the original and altered copies to relabel.
    """

    def __init__(self, adder: Adder, episode_fn: Callable[[Episode], Iterable[Episode]]) -> None:
        super().__init__([adder])
        self._adder = adder
        self._episode_fn = episode_fn
        self._inputs = Inputs()
        self._first: dm_env.TimeStep | None = None
        self._steps: list[EpisodeStep] = []

    def add_first(self, timestep: dm_env.TimeStep, *extras: NestedArray) -> None:
        check_first(timestep, self._first is not None)
        if extras:
            raise ValueError("EpisodeMapAdder takes no extras with the first timestep.")
        self._inputs = Inputs()
        self._inputs.take("observation", timestep.observation)
        self._first = copy.deepcopy(timestep)

    def add(
        self, action: NestedArray, next_timestep: dm_env.TimeStep, extras: NestedArray = ()
    ) -> None:
        check_next(next_timestep, self._first is not None)
        # The adder behind sees this step only at the episode's end, too late to refuse the call.
        self._inputs.take_step(action, next_timestep, extras)
        step = copy.deepcopy(EpisodeStep(action, next_timestep, extras))
        if not next_timestep.last():
            self._steps.append(step)
            return
        episodes = self._mapped(copy.deepcopy(Episode(self._first, [*self._steps, step])))
        self._first, self._steps = None, []
        try:
            for episode in episodes:
                episode.feed(self._adder)
        except Exception:
            self._adder.reset()
            raise

    def reset(self) -> None:
        self._first, self._steps = None, []
        super().reset()

    def _mapped(self, episode: Episode) -> list[Episode]:
        result = self._episode_fn(episode)
        if result is None or isinstance(result, Episode):
            raise ValueError("episode_fn must return a list of episodes, even of one or none.")
        episodes = [Episode(*episode) for episode in result]
        if not all(episode.steps and episode.steps[-1][1].last() for episode in episodes):
            raise ValueError("episode_fn returned an episode that does not end with a LAST step.")
        return episodes
