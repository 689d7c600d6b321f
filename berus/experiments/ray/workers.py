"""What runs in each process of a distributed training run. Each class is a Ray actor."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import ray

from berus.agents.runtime.agent import open_tables
from berus.agents.runtime.saved_policy import actor_from
from berus.experiments.evaluation import Scores
from berus.experiments.ray import session
from berus.experiments.runner import ExperimentConfig
from berus.files import writing
from berus.layout import spec_from_json, spec_to_json
from berus.loggers import Counter, Logger, LoggingData
from berus.loops import VectorLoop
from berus.machine import share_gpu, silence_tensorflow, single_thread_environment
from berus.payload import Payload
from berus.replay import Table
from berus.replay.reverb.loopback import bypass_proxy, host_of
from berus.replay.table import settings_of
from berus.scratch import ScratchFolder
from berus.wrappers.state import restore_wrappers, save_wrappers

if TYPE_CHECKING:
    from berus.agents.runtime.distributed import AgentSpec, Weights

BLOCK_BYTES = 16 * 2**20
_MAX_CHUNK_SECONDS = 0.5
_IDLE_SECONDS = 0.005


class ChunkResult(NamedTuple):
    """What an actor reports after a chunk of steps."""

    steps: int
    episodes: list[dict[str, Any]]
    """The loop's rows. Their "steps" count from the start of the chunk."""
    wrapper_states: list[Any]
    policy_state: dict[str, Any]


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
        os.environ.update(single_thread_environment(), CUDA_VISIBLE_DEVICES="")

    def _agent_spec(self) -> "AgentSpec":
        from berus.agents.runtime.distributed import AgentSpec

        config = self._config
        assert self._kind is not None
        return AgentSpec(self._kind, config.spec, config.options, config.envs)


class ReplayServer:
    """A Reverb server. Its table travels in blocks, since the run's folder may be elsewhere."""

    def __init__(self) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self._folder = ScratchFolder()
        self._file = self._folder.path / "table.npz"
        self._origin: str | None = None
        self._replay: Any = None
        silence_tensorflow()
        import reverb  # noqa: F401

    def append_block(self, block: bytes, origin: str) -> None:
        """Receives the next part of a saved table, from the file `origin`, before `start`."""
        self._origin = origin
        with writing(self._file), self._file.open("ab") as file:
            file.write(block)

    def start(self, settings: Mapping[str, Any], signature: Mapping[str, Any], remote: bool) -> str:
        """Returns the server's address. With `remote`, other hosts can reach it."""
        table = Table(**settings, signature=spec_from_json(signature))
        saved = None if self._origin is None else self._file
        self._replay = open_tables(
            [table], "reverb", 0, saved, name=self._origin, allow_remote=remote
        )
        self._file.unlink(missing_ok=True)
        if not remote:
            return str(self._replay.server_address)
        port = self._replay.server_address.rpartition(":")[2]
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def status(self) -> dict[str, int]:
        limiter = self._replay.limiter()
        return {"inserts": limiter.inserts, "samples": limiter.samples}

    def save(self) -> int:
        """Saves the table for `read_block`, and returns the size in bytes."""
        self._replay.save(self._file)
        return self._file.stat().st_size

    def read_block(self, start: int) -> bytes:
        with self._file.open("rb") as file:
            file.seek(start)
            return file.read(BLOCK_BYTES)

    def close(self) -> None:
        self._folder.cleanup()
        if self._replay is not None:
            self._replay.close()


class Learner(_Process):
    """Learns on a thread of its own, so that actors can get their weights at any time."""

    def start(self, server: Any, remote: bool, state: Mapping[str, Any] | None) -> str | None:
        """Has `server` start the table, if the agent has one, and returns its address."""
        from berus.agents.runtime.distributed import LearnerWorker

        def start_server(table: Table) -> str:
            described = settings_of(table), spec_to_json(table.signature)
            address = str(session.result(server.start.remote(*described, remote)))
            bypass_proxy(host_of(address))
            return address

        self._worker = LearnerWorker(
            self._agent_spec(), self._config.seed_for("agent"), start_server
        )
        if state is not None:
            self._worker.restore(state)
        self._thread = ThreadPoolExecutor(1)
        self._error: BaseException | None = None
        if self._worker.replay_address is not None:
            self._thread.submit(self._keep_learning)
        return self._worker.replay_address

    def weights(self, known_version: int) -> "Weights | None":
        """The latest weights, unless the caller has them already."""
        weights = self._worker.weights
        return weights if weights.version > known_version else None

    def apply_gradients(self, gradients: Any) -> "Weights":
        return self._worker.apply_gradients(gradients)

    def status(self) -> Mapping[str, Any]:
        """The latest metrics. Raises the error that ended learning, if there was one."""
        if self._error is not None:
            raise self._error
        return self._worker.metrics

    def catch_up(self) -> bool:
        """Whether it has made all the updates that the table allows."""
        return not self._between_updates(self._worker.learn)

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
            if not self._worker.learn():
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
        replay_address: str | None,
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
        if replay_address is not None:
            bypass_proxy(host_of(replay_address))
        client = LearnerClient(
            replay_address,
            lambda known_version: learner.weights.remote(known_version).future(),
            lambda gradients: session.result(learner.apply_gradients.remote(gradients)),
        )
        self._worker = ActorWorker(
            self._agent_spec(),
            config.seed_for(seed_key),
            client,
            refresh_steps=refresh_steps,
            rank=rank,
            num_actors=num_actors,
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
        )

    def run_chunk(self, max_steps: int, total_steps: int) -> ChunkResult:
        """`total_steps` counts those of all actors, which is what schedules follow."""
        before = self._counter.get_counts().get("steps", 0)
        deadline = time.monotonic() + _MAX_CHUNK_SECONDS
        self._worker.steps, steps = total_steps, 0
        while steps < max_steps and time.monotonic() < deadline:
            steps += self._loop.run(num_steps=1)
        self._worker.flush()
        rows = [{**row, "steps": row["steps"] - before} for row in self._log]
        self._log.clear()
        wrapper_states = self._environments.call(save_wrappers)
        return ChunkResult(steps, rows, wrapper_states, self._worker.save_policy_state())


class Evaluator(_Process):
    """Plays saved policies while training goes on."""

    def score(self, plan: Payload, policy: Mapping[str, Any]) -> Scores:
        def actor(seed: int) -> Any:
            return contextlib.nullcontext(actor_from(policy, seed))

        scores: Scores = plan.open().play(actor, policy["wrappers"])
        return scores
