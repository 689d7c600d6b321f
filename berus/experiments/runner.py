"""Runners take the steps of a training run. The one here does so in this process."""

import abc
import contextlib
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from berus.agents import DefinedAgent
from berus.agents.runtime.checkpoint import Checkpoint
from berus.agents.runtime.recorded import OfflineAgent
from berus.environments import VectorEnvironment
from berus.environments.bsuite import stream_seed
from berus.environments.source import EnvironmentSource
from berus.errors import Mismatch
from berus.experiments.agents import AgentSource, Trainable, closing
from berus.experiments.evaluation import EvaluationPlan, Scores
from berus.experiments.factories import FactoryAgent, no_saved_state
from berus.experiments.recordings import Recordings
from berus.experiments.teams import PolicyMapping, TeamAgent
from berus.finite import NotFinite
from berus.loggers import Counter, Logger
from berus.loops import EnvLoopObserver, VectorLoop
from berus.seeding import globals_seeded, seed_globals
from berus.specs import EnvironmentSpec, by_agent
from berus.wrappers.state import restore_wrappers, save_wrappers

CHUNK_SECONDS = 0.2
"""About how long a runner works before the training loop checks the clock and Ctrl-C again."""

ShouldStop = Callable[[], bool]
_LocalAgent = DefinedAgent | FactoryAgent | TeamAgent


class ExperimentConfig(NamedTuple):
    """What to train, and in which environment. It can be sent to other processes."""

    agent: AgentSource
    options: Mapping[str, Any]
    environment: EnvironmentSource
    spec: EnvironmentSpec
    seed: int
    envs: int
    subprocess: bool
    observers: Callable[[], Sequence[EnvLoopObserver]] | None
    policy_mapping: PolicyMapping | None
    """For an environment with several agents."""
    is_batched: bool = False
    """Whether the environment's factory makes all `envs` of them at once."""
    recordings: Recordings = Recordings()

    def seed_for(self, purpose: str) -> int:
        """A seed that depends on the run's seed and on the exact text of `purpose`."""
        return stream_seed(self.seed, "training", purpose)

    def make_environments(self, purpose: str) -> VectorEnvironment:
        """An environment's state cannot be saved, so each start of a run has its own `purpose`."""
        seed = self.seed_for(purpose)
        if self.is_batched:
            return self.environment.batch(self.envs, seed)
        return VectorEnvironment(self.environment, self.envs, seed=seed, subprocess=self.subprocess)


class Runner(abc.ABC):
    """Steps the environments and the agent, and evaluates, when the training loop asks it to."""

    agent: Trainable
    spec: EnvironmentSpec
    scored: Sequence[Any] | None = None
    """For a team, the agents whose returns count."""
    is_agent_intact = True
    """False after an error that may have left the agent unfit to be saved."""

    @abc.abstractmethod
    def save_wrappers(self) -> list[Any]:
        """The state of each environment's wrappers."""

    @abc.abstractmethod
    def restore_wrappers(self, states: Sequence[Any]) -> None:
        """Gives each environment one of the states, repeated if need be. Call it before `start`."""

    @abc.abstractmethod
    def start(self, counter: Counter, logger: Logger, total: int) -> None:
        """Prepares to count steps and log episodes, until there are `total` steps."""

    @abc.abstractmethod
    def run_chunk(self, max_steps: int, stop: ShouldStop) -> int:
        """Works for about `CHUNK_SECONDS` or `max_steps`, and returns the steps that it took."""

    def end_early(self, steps: int) -> int:
        """Starts no more work after `steps`, and returns the total that the run now ends at."""
        return steps

    @abc.abstractmethod
    def evaluate(
        self,
        plan: EvaluationPlan,
        policy: Callable[[], dict[str, Any]],
        record: Callable[[Scores], None],
        stop: ShouldStop,
    ) -> None:
        """Scores the present policy. `record` may be called later, unless the run is over."""


@contextlib.contextmanager
def local_runner(config: ExperimentConfig, checkpoint: Checkpoint | None) -> Iterator[Runner]:
    """A runner in this process, with the agent as `checkpoint` holds it."""
    start = 0 if checkpoint is None else checkpoint.steps
    with contextlib.ExitStack() as stack:
        stack.enter_context(globals_seeded(config.seed_for("globals")))
        agent = _make_agent(config, start)
        stack.callback(agent.close)
        if checkpoint is not None:
            if checkpoint.agent is None:
                raise no_saved_state(config.agent.name)
            agent.restore(checkpoint.agent)
        if start:  # Otherwise a resumed run would repeat the episodes that it began with.
            seed_globals(config.seed_for(f"globals from {start}"), tensorflow=False)
        environments = stack.enter_context(config.make_environments(f"environments from {start}"))
        if config.recordings.keywords():
            environments.call(config.recordings.preparation())
        kind = _OfflineRunner if isinstance(agent, OfflineAgent) else _LocalRunner
        yield kind(config, agent, environments)


def cycled(states: Sequence[Any], count: int) -> list[Any]:
    """`count` of the states, starting over at the first when they run out."""
    return [states[index % len(states)] for index in range(count)]


def _make_agent(config: ExperimentConfig, steps: int) -> _LocalAgent:
    source, seed, mapping = config.agent, config.seed_for("agent"), config.policy_mapping
    if mapping is None:
        arguments = config.spec, config.options, seed, config.envs, steps
        return source.build_for_training(*arguments, **config.recordings.keywords())
    return TeamAgent(source, mapping, by_agent(config.spec), config.options, seed, config.envs)


def _may_have_harmed(agent: object, error: Exception) -> bool:
    """Whether the error arose inside the agent, other than in a check of the agent's input."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    is_inside = any(frame.f_locals.get("self") is agent for frame in frames)
    return is_inside and not isinstance(error, NotFinite | Mismatch)


class _LocalRunner(Runner):
    agent: _LocalAgent

    def __init__(
        self, config: ExperimentConfig, agent: _LocalAgent, environments: VectorEnvironment
    ) -> None:
        self.agent, self.spec = agent, config.spec
        self.scored = agent.scored if isinstance(agent, TeamAgent) else None
        self._observers = config.observers or ()
        self._environments = environments
        self._steps_per_chunk = 1
        self._wrappers = environments.call(save_wrappers)
        """Copied after each chunk, so that the state outlives an environment's process."""

    def save_wrappers(self) -> list[Any]:
        return self._wrappers

    def restore_wrappers(self, states: Sequence[Any]) -> None:
        self._environments.call(restore_wrappers, cycled(states, len(self._environments)))
        self._wrappers = self._environments.call(save_wrappers)

    def start(self, counter: Counter, logger: Logger, total: int) -> None:
        self._loop = VectorLoop(
            self._environments,
            self.agent,
            counter,
            logger,
            observers=self._observers,
            log_info=True,
        )

    def run_chunk(self, max_steps: int, stop: ShouldStop) -> int:
        began = time.perf_counter()
        try:
            steps = self._take_steps(max_steps)
        except Exception as error:
            self.is_agent_intact = not _may_have_harmed(self.agent, error)
            with contextlib.suppress(Exception):
                self._wrappers = self._environments.call(save_wrappers)
            raise
        if any(self._wrappers):
            self._wrappers = self._environments.call(save_wrappers)
        steps_that_fit = int(steps * CHUNK_SECONDS / (time.perf_counter() - began))
        self._steps_per_chunk = max(1, min(2 * self._steps_per_chunk, steps_that_fit))
        return steps

    def _take_steps(self, most: int) -> int:
        return self._loop.run(num_steps=min(self._steps_per_chunk, most))

    def evaluate(
        self,
        plan: EvaluationPlan,
        policy: Callable[[], dict[str, Any]],
        record: Callable[[Scores], None],
        stop: ShouldStop,
    ) -> None:
        scores = plan.play(
            lambda seed: closing(self.agent.evaluation_actor(seed)),
            self.save_wrappers()[0],
            stop,
            self.scored,
        )
        if scores:
            record(scores)


class _OfflineRunner(_LocalRunner):
    """Its steps are updates. The environment is never stepped, and only holds the normalisers."""

    agent: OfflineAgent

    def restore_wrappers(self, states: Sequence[Any]) -> None:
        """The moments stay those of the dataset, whatever another run had."""

    def start(self, counter: Counter, logger: Logger, total: int) -> None:
        self._counter = counter

    def _take_steps(self, most: int) -> int:
        group = self.agent.group_size  # Whole groups, so that the clock does not change the result.
        steps = min(-(-self._steps_per_chunk // group) * group - self.agent.steps % group, most)
        self.agent.learn(steps)
        self._counter.increment(steps=steps)
        return steps
