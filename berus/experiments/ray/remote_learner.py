"""The learner and the replay server of a distributed run, as the user's process sees them."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ray

from berus.agents.runtime.checkpoint import LiveReplay
from berus.errors import UsageError
from berus.experiments.ray import session
from berus.experiments.ray.workers import BLOCK_BYTES, Learner, ReplayServer
from berus.experiments.runner import CHUNK_SECONDS, ShouldStop
from berus.files import atomic_write
from berus.loggers.throttle import Throttle
from berus.payload import Payload

_LEARNER, _SERVER = "learner", "replay server"
_REPLY_SECONDS = 5


class RemoteLearner:
    """Starts the learner and the replay server, and is the `Trainable` of a distributed run.

    Attributes:
        process: The learner's Ray actor.
        replay_address: Where actors reach the table. None for an agent that sends gradients.
        metrics: The latest that `check` has received.
        steps: The steps of all actors. The runner sets it, and the learner saves it.
        policy_state: Likewise, what one actor's policy keeps from episode to episode.
    """

    def __init__(self, payload: Payload, has_table: bool, say: Callable[[str], None]) -> None:
        self.steps = 0
        self.policy_state: Mapping[str, Any] | None = None
        self.replay_address: str | None = None
        gpus = min(1, ray.cluster_resources().get("GPU", 0))
        self.process = session.spawn(Learner, num_cpus=1, num_gpus=gpus)
        self._loaded = self.process.load.remote(payload)
        self._server = session.spawn(ReplayServer, num_cpus=0) if has_table else None
        self._say = say
        self._start_timeout = session.StartTimeout("the learner", say)
        self._status_calls: dict[Any, str] = {}
        self.metrics: dict[str, Any] = {}
        self._status_throttle = Throttle(CHUNK_SECONDS)

    def start(self, state: Mapping[str, Any] | None, is_cluster: bool) -> None:
        """Starts from the agent's `state` in a checkpoint, if one is given.

        Only with `is_cluster` can other hosts reach the table.
        """
        while not ray.wait([self._loaded], timeout=1)[0]:
            self._start_timeout.check()
        self._result(_LEARNER, self._loaded)
        if state is not None:
            self.policy_state, state = state["policy"], dict(state)
            if (table := state.pop("replay", None)) is not None:
                self._upload_table(table)
        call = self.process.start.remote(self._server, is_cluster, state)
        self.replay_address = self._result(_LEARNER, call)
        if self.replay_address is not None and is_cluster:
            self._say(
                f"The Reverb server at {self.replay_address} is open to other hosts, for the "
                "cluster's sake, and has no authentication. Keep others out with a firewall."
            )

    def check(self, *, wait: bool = False) -> None:
        """Collects metrics, and raises if the learner or the server has died or failed.

        Without `wait` it does not block, so a failure may show only in a later call.
        """
        if wait or (not self._status_calls and self._status_throttle.ready()):
            if self._server is not None:
                self._status_calls[self._server.status.remote()] = _SERVER
            self._status_calls[self.process.status.remote()] = _LEARNER
        if self._status_calls:
            calls, timeout = list(self._status_calls), _REPLY_SECONDS if wait else 0
            for call in ray.wait(calls, num_returns=len(calls), timeout=timeout)[0]:
                self.metrics.update(self._result(self._status_calls.pop(call), call))

    def catch_up(self, stop: ShouldStop) -> None:
        """Waits until the learner has made all the updates that the table's rate limit allows."""
        while not stop() and not self._result(_LEARNER, self.process.catch_up.remote()):
            pass
        self.check(wait=True)

    def checkpoint_state(self) -> dict[str, Any]:
        call = self.process.save.remote(self.steps, self.policy_state)
        replay = {} if self._server is None else {"replay": LiveReplay(self._download_table)}
        return {**self._result(_LEARNER, call), **replay}

    def restore_weights(self, state: Mapping[str, Any]) -> None:
        self._result(_LEARNER, self.process.restore_weights.remote(state))

    def export_policy(self) -> dict[str, Any]:
        call = self.process.export_policy.remote(self.steps, self.policy_state)
        return dict(self._result(_LEARNER, call))

    def close(self) -> None:
        session.kill(self.process)
        if self._server is not None:
            with contextlib.suppress(ray.exceptions.RayError):
                ray.get(self._server.close.remote(), timeout=_REPLY_SECONDS)
            session.kill(self._server)

    def _download_table(self, path: Path) -> None:
        server: Any = self._server
        size = self._result(_SERVER, server.save.remote())
        with atomic_write(path) as file:
            for start in range(0, size, BLOCK_BYTES):
                file.write(self._result(_SERVER, server.read_block.remote(start)))

    def _upload_table(self, path: Path) -> None:
        server: Any = self._server
        if not path.is_file() or not path.stat().st_size:
            raise UsageError(f"{path} is missing or empty.")
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                self._result(_SERVER, server.append_block.remote(block, str(path)))

    def _result(self, who: str, call: Any) -> Any:
        try:
            return session.result(call)
        except session.Died as death:
            raise ConnectionError(f"The {who} died, so the run ends. Ray says: {death}") from None
