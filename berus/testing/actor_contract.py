"""What every actor should do, whatever actions it takes."""

import copy
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

from berus.adders import Adder, Episode, ItemList, NStepTransitionAdder
from berus.core import Actor
from berus.specs import EnvironmentSpec
from berus.testing.calls import call, run_rules
from berus.testing.comparison import as_floats, assert_items_equal, differences
from berus.testing.episodes import DEFAULT_SPEC, make_episodes
from berus.testing.fakes import check_value
from berus.testing.items import close
from berus.types import Transition


def check_actor(
    make_actor: Callable[..., Actor],
    spec: EnvironmentSpec | None = None,
    *,
    episode_lengths: Sequence[int] = (4, 1, 7, 2),
    with_adder: bool = False,
    skip: Collection[str] = (),
) -> None:
    """Raises an AssertionError that names the first rule that the actor breaks.

    The rules are `actions`, `repeatable`, `copies` and, `with_adder`, `feeds_adder`.

    Args:
        make_actor: Returns a new actor, with the same seed each time.
        spec: The spec of the episodes, as in `make_episode`. Every second one ends by a time limit.
        with_adder: Whether `make_actor` takes an adder for the actor to feed.
        skip: The names of rules that the actor is not meant to keep. One that cannot be seeded
            skips `repeatable` and `copies`.
    """
    __tracebackhide__ = True
    spec = DEFAULT_SPEC if spec is None else spec
    contract = _Contract(make_actor, spec, with_adder, make_episodes(episode_lengths, spec))
    names = ("actions", "repeatable", "copies", "feeds_adder")
    run_rules({name: getattr(contract, name) for name in names}, skip)


@dataclasses.dataclass
class _Run:
    returned: list[Any] = dataclasses.field(default_factory=list)
    """The very objects that `select_action` returned."""
    taken: list[Transition] = dataclasses.field(default_factory=list)
    """What happened, with a copy of each action."""
    added: ItemList = dataclasses.field(default_factory=ItemList)


@dataclasses.dataclass
class _Contract:
    make_actor: Callable[..., Actor]
    spec: EnvironmentSpec
    with_adder: bool
    episodes: list[Episode]

    def __post_init__(self) -> None:
        self._baseline = self._run()

    def actions(self) -> None:
        """Each action fits the spec, and later calls do not change it."""
        run = self._baseline
        for index, (action, step) in enumerate(zip(run.returned, run.taken, strict=True)):
            name = f"actions[{index}]"
            try:
                check_value(name, self.spec.actions, step.action)
            except ValueError as error:
                raise AssertionError(str(error)) from None
            for difference in differences(action, step.action, name):
                raise AssertionError(difference)

    def repeatable(self) -> None:
        """The same episodes give the same actions. Seed the actor if it draws random numbers."""
        self._assert_as_baseline(self._run())

    def copies(self) -> None:
        """Changing an array after handing it over changes neither actions nor added steps."""
        self._assert_as_baseline(self._run(overwrite=True))

    def feeds_adder(self) -> None:
        """The adder gets each action once, with the timestep that it led to."""
        if not self.with_adder:
            return
        expected = ItemList()
        adder, actions = _recorder(expected), (step.action for step in self._baseline.taken)
        for first, steps in self.episodes:
            Episode(first, [step._replace(action=next(actions)) for step in steps]).feed(adder)
        added = [item._replace(extras=()) for item in self._baseline.added]
        # An actor may store its actions with another dtype than it returns them in.
        assert_items_equal(as_floats(added), as_floats(list(expected)))

    def _assert_as_baseline(self, run: _Run) -> None:
        assert_items_equal(run.taken, self._baseline.taken, tolerance=0)
        assert_items_equal(run.added, self._baseline.added, tolerance=0)

    def _run(self, overwrite: bool = False) -> _Run:
        run = _Run()
        actor = self.make_actor(_recorder(run.added)) if self.with_adder else self.make_actor()
        try:
            for timestep, steps in self.episodes:
                call(actor.observe_first, overwrite, timestep=timestep)
                for _, following, _ in steps:
                    observation = timestep.observation
                    run.returned.append(
                        call(actor.select_action, overwrite, observation=observation)
                    )
                    action = copy.deepcopy(run.returned[-1])
                    run.taken.append(Transition(observation, action, *following[1:]))
                    call(actor.observe, overwrite, action=action, next_timestep=following)
                    actor.update()
                    timestep = following
        finally:
            close(actor)
        return run


def _recorder(items: ItemList) -> Adder:
    return NStepTransitionAdder(items, n_step=1, discount=1.0)
