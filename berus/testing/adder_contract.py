"""What every adder should do, whatever items it makes."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import dm_env
import numpy as np
import tree

from berus.adders import Adder, Episode, EpisodeStep
from berus.specs import EnvironmentSpec, MultiAgentSpec
from berus.testing.calls import call, context, run_rules
from berus.testing.comparison import assert_items_equal
from berus.testing.episodes import make_episodes, numbered_extras
from berus.testing.items import MakeAdder, close, drain, make_queue, new_adder
from berus.types import NestedSpec

Read = Callable[[], list[Any]]


def check_adder(
    make_adder: MakeAdder,
    spec: EnvironmentSpec | MultiAgentSpec | None = None,
    extras_spec: NestedSpec = (),
    *,
    episode_lengths: Sequence[int] = (4, 1, 7, 2),
    backend: str = "embedded",
    signature: NestedSpec = None,
    use_next_extras: bool = False,
    read_items: Callable[[Any], Sequence[Any]] | None = None,
    skip: Collection[str] = (),
) -> None:
    """Raises an AssertionError that names the first rule that the adder breaks.

    The rules compare runs of the adder with each other, so it may write any items, and any number
    of them for an episode. They are `repeatable`, `copies`, `abandons`, `order` and `bad_values`.

    Args:
        make_adder: Takes the client and returns a new adder, with the same seed each time.
        spec: The spec of the episodes, as in `make_episode`. Every second one ends by a time limit.
            With a `MultiAgentSpec`, the second agent leaves early and the third joins late.
        use_next_extras: Whether `add_first` takes extras.
        read_items: For an adder that ignores the client: from the adder to all its items so far.
        skip: The names of rules that the adder is not meant to keep.
    """
    __tracebackhide__ = True
    extras_spec = extras_spec or getattr(spec, "extras", ())
    episodes = make_episodes(episode_lengths, spec, extras_spec)
    first_extras = {"extras": numbered_extras(extras_spec, 0)} if use_next_extras else {}
    contract = _Contract(make_adder, backend, signature, read_items, episodes, first_extras)
    contract.baseline = contract.run()
    if not contract.baseline:
        raise AssertionError(
            f"The adder wrote no items for episodes of {list(episode_lengths)} actions, so there "
            "is nothing to check. Give episode_lengths or a spec that it writes items for."
        )
    names = ("repeatable", "copies", "abandons", "order", "bad_values")
    run_rules({name: getattr(contract, name) for name in names}, skip)


@dataclasses.dataclass
class _Contract:
    make_adder: MakeAdder
    backend: str
    signature: NestedSpec
    read_items: Callable[[Any], Sequence[Any]] | None
    episodes: list[Episode]
    first_extras: dict[str, Any]
    baseline: list[Any] = dataclasses.field(default_factory=list)

    def repeatable(self) -> None:
        """The same episodes give the same items. Seed the adder if it draws random numbers."""
        assert_items_equal(self.run(), self.baseline, tolerance=0)

    def copies(self) -> None:
        """Changing an array after handing it over does not change the items."""
        assert_items_equal(self.run(overwrite=True), self.baseline, tolerance=0)

    def abandons(self) -> None:
        """Items written after an episode is abandoned do not depend on its observations."""
        first, steps = max(self.episodes, key=lambda episode: len(episode.steps))
        timesteps = [first, *(step.next_timestep for step in steps[:-1])]
        # The same timesteps with other observations: each has that of its successor.
        shifted = [
            timestep._replace(observation=step.next_timestep.observation)
            for timestep, step in zip(timesteps, steps, strict=True)
        ]
        for by_reset in (True, False):
            with context(f"It was abandoned by {'reset' if by_reset else 'a second add_first'}."):
                runs = [self._after(each, steps, by_reset) for each in (timesteps, shifted)]
                assert_items_equal(runs[0], runs[1], tolerance=0)

    def order(self) -> None:
        """A call out of order raises a ValueError and changes nothing."""

        def disturb(adder: Adder, episode: Episode, position: int) -> None:
            action, timestep, extras = episode.steps[max(position, 0)]
            if position < 0:
                _refused("add outside an episode", adder.add, action, timestep, extras)
                mid = timestep._replace(step_type=dm_env.StepType.MID)
                _refused(
                    "add_first of a MID step", adder.add_first, mid, *self.first_extras.values()
                )
            else:
                first = timestep._replace(step_type=dm_env.StepType.FIRST)
                _refused("add of a FIRST step", adder.add, action, first, extras)

        assert_items_equal(self.run(disturb), self.baseline, tolerance=0)

    def bad_values(self) -> None:
        """A NaN reward or a misshapen observation raises a ValueError and changes nothing."""

        def disturb(adder: Adder, episode: Episode, position: int) -> None:
            if position < 0:
                return
            action, timestep, extras = episode.steps[position]
            nan = tree.map_structure(lambda leaf: np.full(leaf.shape, np.nan), timestep.reward)
            _refused("A NaN reward", adder.add, action, timestep._replace(reward=nan), extras)
            doubled = tree.map_structure(lambda leaf: np.stack([leaf, leaf]), timestep.observation)
            misshapen = timestep._replace(observation=doubled)
            _refused("An observation with another axis", adder.add, action, misshapen, extras)

        assert_items_equal(self.run(disturb), self.baseline, tolerance=0)

    def run(
        self,
        disturb: Callable[[Adder, Episode, int], None] | None = None,
        *,
        overwrite: bool = False,
    ) -> list[Any]:
        """A new adder's items. `disturb` comes before each call; position -1 is `add_first`."""
        with self._started() as (adder, read):
            for episode in self.episodes:
                for position in range(-1, len(episode.steps)):
                    if disturb is not None:
                        disturb(adder, episode, position)
                    self._feed(adder, episode, position, overwrite)
            close(adder)
            return read()

    def _after(
        self, timesteps: list[dm_env.TimeStep], steps: Sequence[EpisodeStep], by_reset: bool
    ) -> list[Any]:
        """The items of the usual episodes, after these timesteps of an unfinished one."""
        pairs = zip(steps, timesteps[1:], strict=False)
        unfinished = Episode(timesteps[0], [s._replace(next_timestep=t) for s, t in pairs])
        with self._started() as (adder, read):
            for position in range(-1, len(unfinished.steps)):
                self._feed(adder, unfinished, position)
            if by_reset:
                adder.reset()
            try:
                self._feed(adder, self.episodes[0], -1)
            except ValueError:
                if by_reset:
                    raise
                return []  # Refusing is as good as abandoning.
            earlier = len(read())
            for index, episode in enumerate(self.episodes):
                for position in range(-1 if index else 0, len(episode.steps)):
                    self._feed(adder, episode, position)
            close(adder)
            return read()[earlier:]

    def _feed(self, adder: Adder, episode: Episode, position: int, overwrite: bool = False) -> None:
        if position < 0:
            call(adder.add_first, overwrite, timestep=episode.first, **self.first_extras)
        else:
            call(adder.add, overwrite, **episode.steps[position]._asdict())

    @contextlib.contextmanager
    def _started(self) -> Iterator[tuple[Adder, Read]]:
        """A new adder, and a function that gives all the items that it has written so far."""
        with make_queue(self.backend, self.signature) as queue:
            adder = new_adder(self.make_adder, queue)
            items: list[Any] = []

            def read() -> list[Any]:
                if self.read_items is not None:
                    return list(self.read_items(adder))
                items.extend(drain(queue))
                return items

            yield adder, read


def _refused(what: str, method: Callable[..., None], *arguments: Any) -> None:
    __tracebackhide__ = True
    try:
        method(*arguments)
    except ValueError:
        return
    except Exception as error:
        raise AssertionError(f"{what} raised {error!r}.") from error
    raise AssertionError(f"{what} was accepted.")
