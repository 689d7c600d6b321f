"""Who does the work of a training run, and the simple case: this process."""

import abc
import contextlib
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from berus.agents.runtime.checkpoint import Checkpoint
from berus.environments import VectorEnvironment
from berus.environments.bsuite import stream_seed
from berus.environments.source import EnvironmentSource
from berus.experiments.agents import AgentSource
from berus.experiments.evaluation import EvaluationPlan, Scores
from berus.experiments.team_trainee import Lineup, TeamTrainee
from berus.experiments.trainee import Learning, Trainee, make_trainee
from berus.finite import NotFinite
from berus.layout import Mismatch
from berus.loggers import Counter, Logger
from berus.loops import EnvLoopObserver, VectorLoop
from berus.seeding import globals_seeded, seed_globals
from berus.specs import EnvironmentSpec, by_agent
from berus.wrappers.state import restore_wrappers, save_wrappers

TURN_SECONDS = 0.2
"""About how long a crew works between looks at the clock and at Ctrl-C."""

Stop = Callable[[], bool]


class Setup(NamedTuple):
    """What to train, and where. It can be sent to other processes."""

    agent: AgentSource
    options: Mapping[str, Any]
    world: EnvironmentSource
    spec: EnvironmentSpec
    seed: int
    envs: int
    subprocess: bool
    observers: Callable[[], Sequence[EnvLoopObserver]] | None
    lineup: Lineup | None
    """For an environment with several agents."""

    def seed_for(self, purpose: str) -> int:
        return stream_seed(self.seed, "training", purpose)

    def environments(self, purpose: str) -> VectorEnvironment:
        """An environment's state cannot be saved, so each start of a run has its own `purpose`."""
        seed = self.seed_for(purpose)
        return VectorEnvironment(self.world, self.envs, seed=seed, subprocess=self.subprocess)


class Crew(abc.ABC):
    learning: Learning
    spec: EnvironmentSpec
    is_sound = True
    """False after an error that may have left the agent unfit to be saved."""

    @abc.abstractmethod
    def save_wrappers(self) -> list[Any]:
        """The state of each environment's wrappers."""

    @abc.abstractmethod
    def restore_wrappers(self, states: Sequence[Any]) -> None:
        """Deals out the states, as often as needed. Call it before `begin`."""

    @abc.abstractmethod
    def begin(self, counter: Counter, logger: Logger, total: int) -> None:
        """Says where to count steps and log episodes, until there are `total` steps."""

    @abc.abstractmethod
    def advance(self, wanted: int, stop: Stop) -> int:
        """Works for a moment, or until it has `wanted` more steps. Returns how many it got."""

    @abc.abstractmethod
    def evaluate(
        self,
        plan: EvaluationPlan,
        policy: Callable[[], dict[str, Any]],
        record: Callable[[Scores], None],
        stop: Stop,
    ) -> None:
        """Has the present policy scored. `record` may be called later, unless the run is over."""


@contextlib.contextmanager
def local_crew(setup: Setup, checkpoint: Checkpoint | None) -> Iterator[Crew]:
    seed = setup.seed_for("agent")
    rest = setup.options, seed, setup.envs, checkpoint
    start = checkpoint.state["training"]["counts"].get("steps", 0) if checkpoint else 0
    with contextlib.ExitStack() as stack:
        stack.enter_context(globals_seeded(setup.seed_for("globals")))
        if setup.lineup is None:
            trainee = make_trainee(setup.agent, setup.spec, *rest)
        else:
            trainee = TeamTrainee(setup.agent, setup.lineup, by_agent(setup.spec), *rest)
        stack.callback(trainee.close)
        if start:  # Or each resumption would meet the first one's episodes again.
            seed_globals(setup.seed_for(f"globals from {start}"), tensorflow=False)
        worlds = stack.enter_context(setup.environments(f"environments from {start}"))
        yield _LocalCrew(setup, trainee, worlds)


def dealt(states: Sequence[Any], count: int) -> list[Any]:
    return [states[index % len(states)] for index in range(count)]


def _may_have_harmed(actor: object, error: Exception) -> bool:
    """Whether it arose in a call to the actor, other than by a check of what that was given."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    is_inside = any(frame.f_locals.get("self") is actor for frame in frames)
    return is_inside and not isinstance(error, NotFinite | Mismatch)


class _LocalCrew(Crew):
    learning: Trainee

    def __init__(self, setup: Setup, trainee: Trainee, environments: VectorEnvironment) -> None:
        self.learning, self.spec = trainee, setup.spec
        self._observers = setup.observers or ()
        self._environments = environments
        self._turn = 1
        self._wrappers = environments.call(save_wrappers)
        """As of the latest turn, since an environment's process may die with its own."""

    def save_wrappers(self) -> list[Any]:
        return self._wrappers

    def restore_wrappers(self, states: Sequence[Any]) -> None:
        self._environments.call(restore_wrappers, dealt(states, len(self._environments)))
        self._wrappers = self._environments.call(save_wrappers)

    def begin(self, counter: Counter, logger: Logger, total: int) -> None:
        actor = self.learning.actor
        self._loop = VectorLoop(
            self._environments, actor, counter, logger, observers=self._observers
        )

    def advance(self, wanted: int, stop: Stop) -> int:
        began = time.perf_counter()
        try:
            done = self._loop.run(num_steps=min(self._turn, wanted))
        except Exception as error:
            self.is_sound = not _may_have_harmed(self.learning.actor, error)
            with contextlib.suppress(Exception):
                self._wrappers = self._environments.call(save_wrappers)
            raise
        if any(self._wrappers):
            self._wrappers = self._environments.call(save_wrappers)
        fitting = int(done * TURN_SECONDS / (time.perf_counter() - began))
        self._turn = max(1, min(2 * self._turn, fitting))
        return done

    def evaluate(
        self,
        plan: EvaluationPlan,
        policy: Callable[[], dict[str, Any]],
        record: Callable[[Scores], None],
        stop: Stop,
    ) -> None:
        trainee, wrappers = self.learning, self.save_wrappers()[0]
        if scores := plan.play(trainee.evaluation_actor, wrappers, stop, trainee.scored):
            record(scores)
