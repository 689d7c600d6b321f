"""What runs in each process of a distributed training run. Each class is a Ray actor."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import ray

from berus.agents.runtime.agent import open_tables
from berus.agents.runtime.checkpoint import Checkpoint
from berus.agents.runtime.saved_policy import actor_from
from berus.errors import UsageError
from berus.experiments.evaluation import Scores
from berus.experiments.ray import session
from berus.experiments.runner import Setup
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
    from berus.agents.runtime.distributed import Blueprint, Weights

PIECE_BYTES = 16 * 2**20
_TURN_SECONDS = 0.5
_IDLE_SECONDS = 0.005


class Turn(NamedTuple):
    """What an actor has to report."""

    steps: int
    episodes: list[dict[str, Any]]
    """The loop's rows. Their "steps" count from the start of the turn."""
    wrappers: list[Any]
    policy: dict[str, Any]


class _Rows(list[LoggingData], Logger):
    def write(self, data: LoggingData) -> None:
        self.append(data)

    def close(self) -> None:
        pass


class _Role:
    def load(self, parcel: Payload) -> None:
        """The slow imports, which all processes can make at once."""
        self._configure()
        self._setup: Setup = parcel.open()
        self._setup.agent.definition()

    def _configure(self) -> None:
        os.environ.update(single_thread_environment(), CUDA_VISIBLE_DEVICES="")

    def _blueprint(self) -> "Blueprint":
        from berus.agents.runtime.distributed import Blueprint

        setup = self._setup
        kind = setup.agent.definition()
        assert kind is not None
        return Blueprint(kind, setup.spec, setup.options, setup.envs)


class ReplayServer:
    """Its checkpoints travel in pieces, since the run's folder may be on another machine."""

    def __init__(self) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self._folder = ScratchFolder()
        self._file = self._folder.path / "table.npz"
        self._replay: Any = None
        silence_tensorflow()
        import reverb  # noqa: F401

    def receive(self, piece: bytes, origin: str) -> None:
        self._origin = origin
        with writing(self._file), self._file.open("ab") as file:
            file.write(piece)

    def start(self, settings: Mapping[str, Any], signature: Mapping[str, Any], remote: bool) -> str:
        """With `remote`, other hosts can reach it."""
        table = Table(**settings, signature=spec_from_json(signature))
        saved = self._file if self._file.exists() else None
        try:
            self._replay = open_tables([table], "reverb", 0, saved, remote)
        except UsageError as error:
            origin = self._origin if saved else ""
            raise UsageError(str(error).replace(str(self._file), origin)) from None
        self._file.unlink(missing_ok=True)
        if not remote:
            return str(self._replay.server_address)
        port = self._replay.server_address.rpartition(":")[2]
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def status(self) -> dict[str, int]:
        limiter = self._replay._limiter(self._replay._name(None))
        return {"inserts": limiter.inserts, "samples": limiter.samples}

    def save(self) -> int:
        self._replay.save(self._file)
        return self._file.stat().st_size

    def piece(self, start: int) -> bytes:
        with self._file.open("rb") as file:
            file.seek(start)
            return file.read(PIECE_BYTES)

    def close(self) -> None:
        self._folder.cleanup()
        if self._replay is not None:
            self._replay.close()


class Learner(_Role):
    """It learns on a thread of its own, so that actors get their weights at any time."""

    def start(self, server: Any, remote: bool, state: Mapping[str, Any] | None) -> str | None:
        """Returns the address of the table."""
        from berus.agents.runtime.distributed import LearningHalf

        def serve(table: Table) -> str:
            described = settings_of(table), spec_to_json(table.signature)
            address = str(session.result(server.start.remote(*described, remote)))
            bypass_proxy(host_of(address))
            return address

        checkpoint = None if state is None else Checkpoint(dict(state), None)
        seed = self._setup.seed_for("agent")
        self._half = LearningHalf(self._blueprint(), seed, checkpoint, serve)
        self._thread = ThreadPoolExecutor(1)
        self._error: BaseException | None = None
        if self._half.address is not None:
            self._thread.submit(self._keep_learning)
        return self._half.address

    def weights(self, known: int) -> "Weights | None":
        weights = self._half.weights
        return weights if weights.version > known else None

    def apply(self, gradients: Any) -> "Weights":
        return self._half.apply(gradients)

    def status(self) -> Mapping[str, Any]:
        if self._error is not None:
            raise self._error
        return self._half.metrics

    def catch_up(self) -> bool:
        """Whether it has made all the updates that the table allows."""
        return not self._in_turn(self._half.learn)

    def take_weights(self, state: Mapping[str, Any]) -> None:
        self._in_turn(lambda: self._half.take_weights(state))

    def state(self, steps: int, policy: Mapping[str, Any] | None) -> Any:
        self._half.adopt(steps, policy)
        return self._in_turn(self._half._state)

    def export_policy(self, steps: int, policy: Mapping[str, Any] | None) -> Any:
        self._half.adopt(steps, policy)
        return self._in_turn(self._half._export_policy)

    def _configure(self) -> None:
        silence_tensorflow()
        share_gpu()

    def _in_turn(self, function: Callable[[], Any]) -> Any:
        """Calls it between two updates. After an error, the weights are not to be saved."""
        return self._thread.submit(lambda: (self.status(), function())[1]).result()

    def _keep_learning(self) -> None:
        try:
            if not self._half.learn():
                time.sleep(_IDLE_SECONDS)
            self._thread.submit(self._keep_learning)
        except BaseException as error:
            self._error = error


class Actor(_Role):
    def start(
        self,
        learner: Any,
        address: str | None,
        seat: tuple[int, int, int],
        life: str,
        inherited: tuple[Sequence[Any], Mapping[str, Any] | None],
    ) -> None:
        """`seat` is the refresh period, the rank and the number of actors. `life` is unique."""
        from berus.agents.runtime.distributed import ActingHalf, Link

        setup, (wrappers, policy) = self._setup, inherited
        if address is not None:
            bypass_proxy(host_of(address))
        link = Link(
            address,
            lambda known: learner.weights.remote(known).future(),
            lambda gradients: session.result(learner.apply.remote(gradients)),
        )
        self._half = ActingHalf(self._blueprint(), setup.seed_for(life), link, *seat)
        if policy is not None:
            self._half._policy.restore(policy)
        self._environments = setup.environments(f"environments of {life}")
        self._environments.call(restore_wrappers, wrappers)
        self._counter, self._log = Counter(), _Rows()
        self._loop = VectorLoop(
            self._environments,
            self._half,
            self._counter,
            self._log,
            observers=setup.observers or (),
        )

    def take_turn(self, quota: int, steps_of_all: int) -> Turn:
        before, deadline = (
            self._counter.get_counts().get("steps", 0),
            time.monotonic() + _TURN_SECONDS,
        )
        self._half.steps, steps = steps_of_all, 0
        while steps < quota and time.monotonic() < deadline:
            steps += self._loop.run(num_steps=1)
        self._half.flush()
        rows = [{**row, "steps": row["steps"] - before} for row in self._log]
        self._log.clear()
        return Turn(steps, rows, self._environments.call(save_wrappers), self._half._policy.save())


class Evaluator(_Role):
    def score(self, plan: Payload, policy: Mapping[str, Any]) -> Scores:
        def actor(seed: int) -> Any:
            return contextlib.nullcontext(actor_from(policy, seed))

        scores: Scores = plan.open().play(actor, policy["wrappers"])
        return scores
