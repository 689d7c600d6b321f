"""The learner and the replay server of a distributed run, as the user's process sees them."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ray

from berus.experiments.ray import session
from berus.experiments.ray.replay_server import ReplayAddress, download, spawn_server, upload
from berus.experiments.ray.workers import Learner
from berus.experiments.runner import CHUNK_SECONDS, ShouldStop
from berus.loggers.throttle import Throttle
from berus.payload import Payload
from berus.replay.checkpointing import LiveReplay, restoring

_LEARNER, _SERVER = "learner", "replay server"
_REPLY_SECONDS = 5


class RemoteLearner:
    """Starts the learner and the replay server, and is the `Trainable` of a distributed run.

    Attributes:
        process: The learner's Ray actor.
        replay_address: Where actors reach the table. None if they send rollouts or gradients.
        metrics: The latest that `check` has received.
        steps: The steps of all actors. The runner sets it, and the learner saves it.
        policy_state: Likewise, what one actor's policy keeps from episode to episode.
    """

    def __init__(
        self, payload: Payload, backend: str, num_actors: int, say: Callable[[str], None]
    ) -> None:
        self._num_actors = num_actors
        self.steps = 0
        self.policy_state: Mapping[str, Any] | None = None
        self.replay_address: ReplayAddress | None = None
        gpus = min(1, ray.cluster_resources().get("GPU", 0))
        self.process = session.spawn(Learner, num_cpus=1, num_gpus=gpus)
        self._loaded = self.process.load.remote(payload)
        # Only the learner can tell if the agent has a table, and waiting for that would be slow.
        self._server = spawn_server(backend, num_actors)
        self._server_result = functools.partial(self._result, _SERVER)
        self._say = say
        self._start_timeout = session.StartTimeout("the learner", say)
        self._status_calls: dict[Any, str] = {}
        self.metrics: dict[str, Any] = {}
        self._status_throttle = Throttle(CHUNK_SECONDS)

    def start(self, state: Mapping[str, Any] | None, is_cluster: bool) -> None:
        """Starts from the agent's `state` in a checkpoint, if one is given.

        Only with `is_cluster` can other hosts reach a Reverb server.
        """
        while not ray.wait([self._loaded], timeout=1)[0]:
            self._start_timeout.check()
        self._result(_LEARNER, self._loaded)
        if state is not None:
            self.policy_state, state = state["policy"], dict(state)
            if isinstance(state.get("replay"), Path):
                with restoring(path := state.pop("replay")):
                    upload(self._server, path, self._server_result)
        call = self.process.start.remote(self._server, is_cluster, self._num_actors, state)
        self.replay_address = address = self._result(_LEARNER, call)
        if address is None:
            self._stop_server()
        elif address.reverb is not None and is_cluster:
            self._say(
                f"The Reverb server at {address.reverb} is open to other hosts, for the "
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
        save = functools.partial(download, self._server, result=self._server_result)
        replay = {} if self._server is None else {"replay": LiveReplay(save)}
        return {**self._result(_LEARNER, call), **replay}

    def restore_weights(self, state: Mapping[str, Any]) -> None:
        self._result(_LEARNER, self.process.restore_weights.remote(state))

    def export_policy(self) -> dict[str, Any]:
        call = self.process.export_policy.remote(self.steps, self.policy_state)
        return dict(self._result(_LEARNER, call))

    def close(self) -> None:
        session.kill(self.process)
        self._stop_server()

    def _stop_server(self) -> None:
        if self._server is not None:
            with contextlib.suppress(ray.exceptions.RayError):
                ray.get(self._server.close.remote(), timeout=_REPLY_SECONDS)
            session.kill(self._server)
            self._server = None

    def _result(self, who: str, call: Any) -> Any:
        try:
            return session.result(call)
        except session.Died as death:
            raise ConnectionError(f"The {who} died, so the run ends. Ray says: {death}") from None
