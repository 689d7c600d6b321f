"""Adders that pass timesteps on to other adders."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import dm_env

from berus.adders.adder import Adder, check_first, check_next, checked_function, is_given
from berus.adders.inputs import Inputs
from berus.errors import UsageError
from berus.types import NestedArray, NestedSpec


class ForkingAdder(Adder):
    """Passes every call to each of `adders`, in order.

    A call that the first adder refuses changes nothing. One that a later adder refuses abandons
    the episode in all of them, since making it again would give the earlier ones a step twice.
    """

    def __init__(self, adders: Sequence[Adder]) -> None:
        self._adders = list(adders)
        for adder in self._adders:
            if not hasattr(adder, "add_first") or isinstance(adder, type):
                raise UsageError(f"{type(self).__name__} needs an adder, but got {adder!r}.")

    @property
    def use_next_extras(self) -> bool:
        """Whether any of the adders takes the extras of the next timestep."""
        return any(getattr(adder, "use_next_extras", False) for adder in self._adders)

    def add_first(self, timestep: dm_env.TimeStep, extras: NestedArray = ()) -> None:
        # Only an adder with `use_next_extras` has to take the second argument.
        arguments = (timestep, extras) if is_given(extras) else (timestep,)
        self._pass_on("add_first", *arguments)

    def add(
        self, action: NestedArray, next_timestep: dm_env.TimeStep, extras: NestedArray = ()
    ) -> None:
        self._pass_on("add", action, next_timestep, extras)

    def reset(self) -> None:
        self._call_all("reset")

    def close(self) -> None:
        self._call_all("close")

    def _pass_on(self, method: str, *arguments: NestedArray) -> None:
        for index, adder in enumerate(self._adders):
            try:
                getattr(adder, method)(*arguments)
            except Exception:
                if index:
                    self.reset()
                raise

    def _call_all(self, method: str) -> None:
        """One adder's failure does not keep the call from the others."""
        with contextlib.ExitStack() as calls:
            for adder in reversed(self._adders):
                calls.callback(getattr(adder, method))


class IgnoreExtrasAdder(ForkingAdder):
    """Passes everything but the extras to `adder`."""

    def __init__(self, adder: Adder) -> None:
        super().__init__([adder])

    def add_first(self, timestep: dm_env.TimeStep, extras: NestedArray = ()) -> None:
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
        self._reward_fn = checked_function("reward_fn", reward_fn)
        self._timestep: dm_env.TimeStep | None = None

    def add_first(self, timestep: dm_env.TimeStep, extras: NestedArray = ()) -> None:
        super().add_first(timestep, extras)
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
    If `adder` refuses one of them, the ones before it are kept and the rest are abandoned.
    """

    def __init__(self, adder: Adder, episode_fn: Callable[[Episode], Iterable[Episode]]) -> None:
        super().__init__([adder])
        self._adder = adder
        self._episode_fn = checked_function("episode_fn", episode_fn)
        self._inputs = Inputs()
        self._settled: dict[str, NestedSpec] = {}
        self._first: dm_env.TimeStep | None = None
        self._steps: list[EpisodeStep] = []

    def add_first(self, timestep: dm_env.TimeStep, extras: NestedArray = ()) -> None:
        check_first(timestep, self._first is not None)
        if is_given(extras):
            raise ValueError("EpisodeMapAdder takes no extras with the first timestep.")
        # Structures and shapes are checked here. The dtypes are for the adder behind to judge.
        self._inputs = Inputs(self._settled, floats=True)
        self._inputs.take("observation", timestep.observation)
        self._first = copy.deepcopy(timestep)

    def add(
        self, action: NestedArray, next_timestep: dm_env.TimeStep, extras: NestedArray = ()
    ) -> None:
        check_next(next_timestep, self._first is not None)
        # The adder behind sees this step only at the episode's end, too late to refuse the call.
        with self._inputs.unchanged_on_error():
            self._inputs.take_step(action, next_timestep, extras)
            step = EpisodeStep(action, next_timestep, extras)
            if not next_timestep.last():
                self._steps.append(copy.deepcopy(step))
                return
            episodes = self._mapped(copy.deepcopy(Episode(self._first, [*self._steps, step])))
        self._first, self._steps = None, []
        try:
            for episode in episodes:
                episode.feed(self._adder)
        except Exception:
            self._adder.reset()
            raise
        # The plain discount of a one-step episode says nothing of the next episode's.
        layouts = self._inputs.layouts
        self._settled = {name: layouts[name].spec for name in layouts if name != "discount"}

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
