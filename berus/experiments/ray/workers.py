"""The learner, the actors and the evaluator of a distributed run. Each class is a Ray actor."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

from berus.agents.runtime.saved_policy import actor_from
from berus.experiments.evaluation import Scores
from berus.experiments.ray import session
from berus.experiments.ray.replay_server import ReplayAddress, start_server
from berus.experiments.runner import ExperimentConfig
from berus.loggers import Counter, Logger, LoggingData
from berus.loops import VectorLoop
from berus.machine import share_gpu, silence_tensorflow, single_thread_environment
from berus.payload import Payload
from berus.replay import Table
from berus.replay.backends import REMOTE_TIMEOUT
from berus.wrappers.state import restore_wrappers, save_wrappers

if TYPE_CHECKING:
    from berus.agents.runtime.distributed import AgentSpec
    from berus.agents.runtime.messages import Weights

_MAX_CHUNK_SECONDS = 0.5
_IDLE_SECONDS = 0.005


class ChunkResult(NamedTuple):
    """What an actor reports after a chunk of steps."""

    steps: int
    episodes: list[dict[str, Any]]
    """The loop's rows. Their "steps" count from the start of the chunk."""
    wrapper_states: list[Any]
    policy_state: dict[str, Any]
    rollout: list[Any] | None
    """If the actor has completed one. It then needs the weights that are learned from it."""


class _ListLogger(list[LoggingData], Logger):
    def write(self, data: LoggingData) -> None:
        self.append(data)

    def close(self) -> None:
        pass


class _Process:
    """A process that needs the agent's code."""

    def load(self, payload: Payload) -> None:
        """Makes the slow imports. It is a call of its own, so all processes make them at once."""
        self._limit_devices()
        self._config: ExperimentConfig = payload.open()
        # Classes from a script or a notebook exist here only while something refers to them.
        self._kind = self._config.agent.definition()

    def _limit_devices(self) -> None:
        os.environ.update(single_thread_environment(), CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")

    def _agent_spec(self, num_actors: int) -> "AgentSpec":
        from berus.agents.runtime.distributed import AgentSpec

        config = self._config
        assert self._kind is not None
        return AgentSpec(
            self._kind, config.spec, config.options, config.envs, num_actors, config.agent.replay
        )


class Learner(_Process):
    """Learns on a thread of its own, so that actors can get their weights at any time."""

    def start(
        self, server: Any, remote: bool, num_actors: int, state: Mapping[str, Any] | None
    ) -> ReplayAddress | None:
        """Has `server` start the table, if the actors write to one, and returns its address."""
        from berus.agents.runtime.distributed import LearnerWorker

        address = None

        def start(tables: Sequence[Table]) -> Any:
            nonlocal address
            address = start_server(server, tables, remote, seed=self._config.seed_for("table"))
            # It samples only what is there, but a builder's learner may ask for more.
            return functools.partial(address.connect, timeout=REMOTE_TIMEOUT)

        seed = self._config.seed_for("agent")
        self._worker = LearnerWorker(self._agent_spec(num_actors), seed, start)
        if state is not None:
            self._worker.restore(state)
        self._thread = ThreadPoolExecutor(1)
        self._error: BaseException | None = None
        if address is not None:
            self._thread.submit(self._keep_learning)
        return address

    def weights(self, known_version: int) -> "Weights | None":
        """The latest weights, unless the caller has them already."""
        weights = self._worker.weights
        return weights if weights.version > known_version else None

    def apply_gradients(self, gradients: Any) -> "Weights":
        return self._worker.apply_gradients(gradients)

    def learn_from_rollouts(self, rollouts: Mapping[int, Sequence[Any]]) -> "Weights":
        try:
            return self._worker.learn_from_rollouts(rollouts)
        except BaseException as error:
            self._error = error
            raise

    def status(self) -> Mapping[str, Any]:
        """The latest metrics. Raises the error that ended learning, if there was one."""
        if self._error is not None:
            raise self._error
        return self._worker.metrics

    def catch_up(self) -> bool:
        """Whether it has made all the updates that the table allows."""
        return not self._between_updates(self._worker.try_to_learn)

    def restore_weights(self, state: Mapping[str, Any]) -> None:
        self._between_updates(lambda: self._worker.restore_weights(state))

    def save(self, steps: int, policy_state: Mapping[str, Any] | None) -> Any:
        self._worker.set_actor_state(steps, policy_state)
        return self._between_updates(self._worker.save)

    def export_policy(self, steps: int, policy_state: Mapping[str, Any] | None) -> Any:
        self._worker.set_actor_state(steps, policy_state)
        return self._between_updates(self._worker.export_policy)

    def _limit_devices(self) -> None:
        silence_tensorflow()
        share_gpu()

    def _between_updates(self, function: Callable[[], Any]) -> Any:
        """Calls `function` on the learning thread."""

        def call() -> Any:
            self.status()  # It raises after a failed update, whose weights must not be saved.
            return function()

        return self._thread.submit(call).result()

    def _keep_learning(self) -> None:
        try:
            if not self._worker.try_to_learn():
                time.sleep(_IDLE_SECONDS)
            self._thread.submit(self._keep_learning)
        except BaseException as error:
            self._error = error


class Actor(_Process):
    """Steps its own environments, a chunk at a time."""

    def start(
        self,
        *,
        learner: Any,
        replay_address: ReplayAddress | None,
        refresh_steps: int,
        rank: int,
        num_actors: int,
        seed_key: str,
        wrapper_states: Sequence[Any],
        policy_state: Mapping[str, Any] | None,
    ) -> None:
        """`seed_key` differs for each start of each actor, so that none repeats any episodes."""
        from berus.agents.runtime.distributed import ActorWorker, LearnerClient

        config = self._config
        client = LearnerClient(
            None if replay_address is None else replay_address.connect,
            lambda known_version: learner.weights.remote(known_version).future(),
            lambda gradients: session.result(learner.apply_gradients.remote(gradients)),
        )
        self._worker = ActorWorker(
            self._agent_spec(num_actors),
            config.seed_for(seed_key),
            client,
            refresh_steps=refresh_steps,
            rank=rank,
        )
        if policy_state is not None:
            self._worker.restore_policy_state(policy_state)
        self._environments = config.make_environments(f"environments of {seed_key}")
        self._environments.call(restore_wrappers, wrapper_states)
        self._counter, self._log = Counter(), _ListLogger()
        self._loop = VectorLoop(
            self._environments,
            self._worker,
            self._counter,
            self._log,
            observers=config.observers or (),
            log_info=True,
        )

    def run_chunk(self, max_steps: int, total_steps: int, weights: "Weights | None") -> ChunkResult:
        """`total_steps` counts those of all actors, which is what schedules follow."""
        before = self._counter.get_counts().get("steps", 0)
        deadline = time.monotonic() + _MAX_CHUNK_SECONDS
        worker = self._worker
        worker.take_weights(weights)
        worker.steps, steps = total_steps, 0
        while steps < max_steps and time.monotonic() < deadline and not worker.has_rollout():
            steps += self._loop.run(num_steps=1)
        worker.flush()
        rollout = worker.take_rollout() if worker.has_rollout() else None
        rows = [{**row, "steps": row["steps"] - before} for row in self._log]
        self._log.clear()
        wrapper_states = self._environments.call(save_wrappers)
        return ChunkResult(steps, rows, wrapper_states, worker.save_policy_state(), rollout)


class Evaluator(_Process):
    """Plays saved policies while training goes on."""

    def score(self, plan: Payload, policy: Mapping[str, Any]) -> Scores:
        def actor(seed: int) -> Any:
            return contextlib.nullcontext(actor_from(policy, seed, options=self._config.options))

        scores: Scores = plan.open().play(actor, policy["wrappers"])
        return scores
