"""The learner and the replay server of a distributed run, as the user's process sees them."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ray

from berus.agents.runtime.checkpoint import Checkpoint, write_checkpoint
from berus.errors import UsageError
from berus.experiments.ray import session
from berus.experiments.ray.workers import PIECE_BYTES, Learner, ReplayServer
from berus.experiments.runner import TURN_SECONDS, Stop
from berus.experiments.trainee import Learning
from berus.files import PathLike, atomic_write
from berus.loggers.throttle import Throttle
from berus.payload import Payload

_LEARNER, _SERVER = "learner", "replay server"
_ANSWER_SECONDS = 5


class RemoteLearning(Learning):
    def __init__(self, parcel: Payload, has_table: bool, say: Callable[[str], None]) -> None:
        self.steps = 0
        self.policy_state: Mapping[str, Any] | None = None
        """What one of the actors keeps beyond an episode."""
        self.address: str | None = None
        gpus = min(1, ray.cluster_resources().get("GPU", 0))
        self.process = session.spawn(Learner, num_cpus=1, num_gpus=gpus)
        self._loaded = self.process.load.remote(parcel)
        self._server = session.spawn(ReplayServer, num_cpus=0) if has_table else None
        self._say = say
        self._patience = session.StartTimeout("the learner", say)
        self._asked: dict[Any, str] = {}
        self._metrics: dict[str, Any] = {}
        self._question_is_due = Throttle(TURN_SECONDS)

    def start(self, checkpoint: Checkpoint | None, is_cluster: bool) -> None:
        """Only on a cluster can other hosts reach the table."""
        while not ray.wait([self._loaded], timeout=1)[0]:
            self._patience.check()
        self._answer(_LEARNER, self._loaded)
        state = None if checkpoint is None else checkpoint.state
        if checkpoint is not None:
            self.policy_state = checkpoint.state["agent"]["policy"]
            if checkpoint.replay is not None:
                self._send_table(checkpoint.replay)
        call = self.process.start.remote(self._server, is_cluster, state)
        self.address = self._answer(_LEARNER, call)
        if self.address is not None and is_cluster:
            self._say(
                f"The Reverb server at {self.address} is open to other hosts, for the cluster's "
                "sake, and has no authentication. Keep others out with a firewall."
            )

    def check(self, *, wait: bool = False) -> None:
        """Raises if either has died or failed. Without `wait`, it may take a few calls to know."""
        if wait or (not self._asked and self._question_is_due.ready()):
            if self._server is not None:
                self._asked[self._server.status.remote()] = _SERVER
            self._asked[self.process.status.remote()] = _LEARNER
        if self._asked:
            calls, timeout = list(self._asked), _ANSWER_SECONDS if wait else 0
            for call in ray.wait(calls, num_returns=len(calls), timeout=timeout)[0]:
                self._metrics.update(self._answer(self._asked.pop(call), call))

    def catch_up(self, stop: Stop) -> None:
        """Waits for the updates that the last steps have earned."""
        while not stop() and not self._answer(_LEARNER, self.process.catch_up.remote()):
            pass
        self.check(wait=True)

    def metrics(self) -> Mapping[str, Any]:
        return self._metrics

    def write_checkpoint(self, folder: Path, others: Mapping[str, Any]) -> None:
        state = self._answer(_LEARNER, self.process.state.remote(self.steps, self.policy_state))
        write_checkpoint(folder, {**others, "agent": state}, self if self._server else None)

    def take_weights(self, checkpoint: Checkpoint) -> None:
        self._answer(_LEARNER, self.process.take_weights.remote(checkpoint.state.get("agent", {})))

    def export_policy(self) -> dict[str, Any]:
        call = self.process.export_policy.remote(self.steps, self.policy_state)
        return dict(self._answer(_LEARNER, call))

    def save(self, path: PathLike) -> None:
        """Fetches the table into a file."""
        server: Any = self._server
        size = self._answer(_SERVER, server.save.remote())
        with atomic_write(path) as file:
            for start in range(0, size, PIECE_BYTES):
                file.write(self._answer(_SERVER, server.piece.remote(start)))

    def close(self) -> None:
        session.kill(self.process)
        if self._server is not None:
            with contextlib.suppress(ray.exceptions.RayError):
                ray.get(self._server.close.remote(), timeout=_ANSWER_SECONDS)
            session.kill(self._server)

    def _send_table(self, path: Path) -> None:
        server: Any = self._server
        if not path.is_file() or not path.stat().st_size:
            raise UsageError(f"{path} is missing or empty.")
        with path.open("rb") as file:
            while piece := file.read(PIECE_BYTES):
                self._answer(_SERVER, server.receive.remote(piece, str(path)))

    def _answer(self, who: str, call: Any) -> Any:
        try:
            return session.result(call)
        except session.Died as death:
            raise ConnectionError(f"The {who} died, so the run ends. Ray says: {death}") from None
